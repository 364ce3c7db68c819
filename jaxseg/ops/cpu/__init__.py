"""Forms for XLA's CPU back end, built from the two things that it does well.

Those are matrix products, and fused loops whose innermost axis is the channels.
"""
