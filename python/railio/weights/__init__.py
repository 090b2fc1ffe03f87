"""Moves model weights between processes: typed, resharded, and relayed from replica to replica.

    with railio.weights.publish(engine, model.state_dict(), version=step) as publication:
        ...  # Hand out publication.ticket, and wait for the replicas.

    current = railio.weights.load(engine, tickets, model.state_dict())

docs/weights.md is the guide.
"""

from ._layout import TensorInfo
from ._load import describe, load
from ._publication import Publication, is_ticket, publish
from ._tensors import Shard

__all__ = ["Publication", "Shard", "TensorInfo", "describe", "is_ticket", "load", "publish"]

for _name in __all__:
    globals()[_name].__module__ = __name__
