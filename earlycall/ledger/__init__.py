"""The durable record of an evaluation, and the grades that go into it."""
