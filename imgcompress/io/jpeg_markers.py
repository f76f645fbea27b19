"""Define the JPEG marker codes (ITU-T T.81, table B.1) and the signatures of application segments."""

MARKER_PREFIX = 0xFF
MARKER_BYTES = 2
LENGTH_BYTES = 2  # The length field of a segment counts these bytes and the payload.

DEFINE_HUFFMAN_TABLE = 0xC4
START_OF_IMAGE = 0xD8
END_OF_IMAGE = 0xD9
START_OF_SCAN = 0xDA
APP0 = 0xE0
APP1 = 0xE1
APP2 = 0xE2
APP11 = 0xEB
APP13 = 0xED
APP14 = 0xEE
COMMENT = 0xFE

END_OF_IMAGE_SEQUENCE = bytes([MARKER_PREFIX, END_OF_IMAGE])

RESTART_MARKERS = range(0xD0, 0xD8)
# A length field follows each of these markers.
SEGMENT_MARKERS = frozenset(range(0xC0, 0xFF)) - {*RESTART_MARKERS, START_OF_IMAGE, END_OF_IMAGE}
# 0xC8 is reserved, and 0xCC defines arithmetic coding conditions.
FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {DEFINE_HUFFMAN_TABLE, 0xC8, 0xCC}
LOSSLESS_FRAME_MARKERS = (0xC3, 0xCB)
PROGRESSIVE_FRAME_MARKERS = (0xC2, 0xCA)
MIN_ARITHMETIC_FRAME_MARKER = 0xC9

JFIF_SIGNATURE = b"JFIF\0"
ICC_SIGNATURE = b"ICC_PROFILE\0"
