"""The SIP-17 data set. Import `sip17_dataset_builder` to register it with TFDS."""
