"""One module for each feature; its `rows()` times jaxseg beside the fastest peer."""
