"""Write captions beside photos or inside them, for `caption --format sidecar` and `xmp`."""
