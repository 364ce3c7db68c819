"""jaxseg's side and smp's side of the network benchmarks. Each job runs in a fresh process."""
