"""The decoder of the chunk type PRED."""

from functools import partial

from imgcompress.codecs.predictive import lossless
from imgcompress.codecs.predictive.wavefront.volume import decode_volume

decode_payload = partial(lossless.decode_payload, decode_volume=decode_volume)
get_payload_info = lossless.get_payload_info
