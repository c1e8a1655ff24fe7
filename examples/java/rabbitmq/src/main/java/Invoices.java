import com.rabbitmq.stream.Consumer;
import com.rabbitmq.stream.Environment;
import com.rabbitmq.stream.Message;
import com.rabbitmq.stream.OffsetSpecification;
import com.rabbitmq.stream.Producer;
import com.rabbitmq.stream.compression.Compression;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;

/**
 * RabbitMQ's stream client. Invoices go to a super stream in compressed batches, and a single
 * active consumer goes on where the last one has stopped.
 *
 * <p>Usage: Invoices [HOST:PORT]
 */
public final class Invoices {
  private static final int COUNT = 1000;

  private Invoices() {}

  /** Writes and reads two rounds of invoices. */
  public static void main(String[] args) throws InterruptedException {
    String address = args.length > 0 ? args[0] : "localhost:5552";
    try (Environment environment =
        Environment.builder().uri("rabbitmq-stream://guest:guest@" + address + "/%2f").build()) {
      environment.streamCreator().name("invoices").superStream().partitions(3).creator().create();
      for (int round = 0; round < 2; round++) {
        write(environment, round * COUNT);
        System.out.println("round " + round + ": the numbers add up to " + read(environment));
      }
      environment.deleteSuperStream("invoices");
    }
  }

  private static void write(Environment environment, long first) throws InterruptedException {
    CountDownLatch unconfirmed = new CountDownLatch(COUNT);
    try (Producer producer =
        environment
            .producerBuilder()
            .superStream("invoices")
            .subEntrySize(50)
            .compression(Compression.GZIP)
            .routing(message -> message.getProperties().getMessageId().toString())
            .producerBuilder()
            .build()) {
      for (long number = first; number < first + COUNT; number++) {
        Message invoice =
            producer
                .messageBuilder()
                .properties()
                .messageId(number)
                .messageBuilder()
                .addData(new byte[100])
                .build();
        producer.send(
            invoice,
            status -> {
              if (status.isConfirmed()) {
                unconfirmed.countDown();
              }
            });
      }
      await(unconfirmed);
    }
  }

  private static long read(Environment environment) throws InterruptedException {
    CountDownLatch unread = new CountDownLatch(COUNT);
    AtomicLong sum = new AtomicLong();
    // The first offset counts only while the name has none stored.
    Consumer consumer =
        environment
            .consumerBuilder()
            .superStream("invoices")
            .name("accounting")
            .singleActiveConsumer()
            .offset(OffsetSpecification.first())
            .manualTrackingStrategy()
            .builder()
            .messageHandler(
                (context, invoice) -> {
                  sum.addAndGet(invoice.getProperties().getMessageIdAsLong());
                  context.storeOffset();
                  unread.countDown();
                })
            .build();
    await(unread);
    consumer.close();
    return sum.get();
  }

  private static void await(CountDownLatch latch) throws InterruptedException {
    if (!latch.await(30, TimeUnit.SECONDS)) {
      throw new IllegalStateException(latch.getCount() + " invoices are missing");
    }
  }
}
