"""The native gRPC API from Python: batches into a topic, and a group that reads some of it."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator

import grpc

from crossdock.v1 import broker_pb2 as api
from crossdock.v1.broker_pb2_grpc import BrokerStub

TOPIC = "readings"
ROOMS = {"kitchen": [21, 34], "cellar": [12, 31]}


def batches() -> Iterator[api.PublishRequest]:
    for room, readings in ROOMS.items():
        messages = [
            api.Message(
                body=f"{celsius} degrees".encode(),
                message_group=room,
                headers={"celsius": api.Value(integer=celsius)},
            )
            for celsius in readings
        ]
        yield api.PublishRequest(topic=TOPIC, messages=messages)


async def main(address: str) -> None:
    async with grpc.aio.insecure_channel(address) as channel:
        broker = BrokerStub(channel)
        await broker.DeclareTopic(api.DeclareTopicRequest(name=TOPIC))

        async for confirm in broker.PublishStream(batches()):
            print(f"stored {len(confirm.sent)} readings")

        requests: asyncio.Queue[api.ConsumeRequest | None] = asyncio.Queue()
        too_warm = api.Subscription(topic=TOPIC, group="alarms", filter=api.Filter(sql="celsius > 30"))
        requests.put_nowait(api.ConsumeRequest(subscription=too_warm))

        async def outgoing() -> AsyncIterator[api.ConsumeRequest]:
            while request := await requests.get():
                yield request

        async for response in broker.Consume(outgoing()):
            for delivery in response.deliveries:
                print(f"alarm in the {delivery.message.message_group}: {delivery.message.body.decode()}")
                requests.put_nowait(api.ConsumeRequest(ack=[delivery.id]))
                if delivery.id == len(ROOMS):
                    # The stream ends once the acknowledgements are stored.
                    requests.put_nowait(None)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1] if len(sys.argv) > 1 else "localhost:8081"))
