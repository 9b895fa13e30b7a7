"""`caption --format sidecar` and `xmp`: captions beside photos, or inside them."""
