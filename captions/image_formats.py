"""Pillow, set up for the formats that a photo may have."""

import warnings

import pillow_heif
from PIL import Image, features

# Named, because Pillow would hand some other formats to outside programs.
FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "HEIF"]
if "avif" in features.get_supported_modules():
    FORMATS.append("AVIF")

pillow_heif.register_heif_opener(thumbnails=False, depth_images=False)
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)  # MAX_PIXELS decides
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")  # of odd EXIF, naming no photo
