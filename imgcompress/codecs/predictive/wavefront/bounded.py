"""The decoder of the chunk type GRID."""

from functools import partial

from imgcompress.codecs.predictive import bounded
from imgcompress.codecs.predictive.wavefront.volume import decode_volume

decode_payload = partial(bounded.decode_payload, decode_volume=decode_volume)
get_payload_info = bounded.get_payload_info
