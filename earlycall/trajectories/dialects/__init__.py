"""Converters from each harness's messages to OpenAI chat messages. Readers and live adapters share them.

They import nothing heavy, and converting a run so far gives the start of what the whole run converts to.
"""
