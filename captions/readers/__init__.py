"""From a path to photos with their captions and splits. No photo is opened."""
