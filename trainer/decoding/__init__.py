"""This package generates captions from any CaptionModel, by beam search or by sampling."""
