"""Options as dataclass fields, and the flags that are made from them."""
