"""The native gRPC API from Python, without streams: a login, a delayed message, and receipts."""

import base64
import sys

import grpc
from google.protobuf.duration_pb2 import Duration

from crossdock.v1 import broker_pb2 as api
from crossdock.v1.broker_pb2_grpc import BrokerStub

TOPIC = "reminders"
GROUP = "mailer"
ACK = api.ResolveRequest.OUTCOME_ACK
LOGIN = (("authorization", "Basic " + base64.b64encode(b"guest:guest").decode()),)


def main(address: str) -> None:
    with grpc.insecure_channel(address) as channel:
        broker = BrokerStub(channel)
        broker.DeclareTopic(api.DeclareTopicRequest(name=TOPIC), metadata=LOGIN)

        later = api.Message(body=b"drink the tea", delay=Duration(seconds=1))
        now = api.Message(body=b"pour the water")
        broker.Publish(api.PublishRequest(topic=TOPIC, messages=[later, now]), metadata=LOGIN)

        poll = api.ReceiveRequest(topic=TOPIC, group=GROUP, wait=Duration(seconds=10))
        for _ in range(2):
            for received in broker.Receive(poll, metadata=LOGIN).received:
                print(received.stored.message.body.decode())
                done = api.ResolveRequest(topic=TOPIC, group=GROUP, receipt=received.receipt, outcome=ACK)
                broker.Resolve(done, metadata=LOGIN)

        try:
            broker.Publish(api.PublishRequest(queue="no-such-queue", messages=[now]), metadata=LOGIN)
        except grpc.RpcError as error:
            print(f"{error.code().name}: {error.details()}")


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "localhost:8081")
