from .nixl import Nixl


class RailioAsNixl(Nixl):
    api = "railio.compat.nixl"


create = RailioAsNixl
