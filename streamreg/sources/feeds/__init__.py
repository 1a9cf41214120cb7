"""Sources that go on while they are read: pipes, followed files and Kafka topics."""
