"""The nestjs-durable transport: BullMQ queues."""
