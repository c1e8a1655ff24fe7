import com.rabbitmq.client.amqp.Connection;
import com.rabbitmq.client.amqp.Consumer;
import com.rabbitmq.client.amqp.Environment;
import com.rabbitmq.client.amqp.Management;
import com.rabbitmq.client.amqp.Message;
import com.rabbitmq.client.amqp.Publisher;
import com.rabbitmq.client.amqp.impl.AmqpEnvironmentBuilder;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;

/**
 * RabbitMQ's AMQP 1.0 client. A worker notes on a job why it has failed, tries it once more, and
 * then gives it up as a dead letter.
 *
 * <p>Usage: Jobs [HOST:PORT]
 */
public final class Jobs {
  private Jobs() {}

  /** Sends one job, and prints it as a dead letter. */
  public static void main(String[] args) throws Exception {
    String address = args.length > 0 ? args[0] : "localhost:5672";
    try (Environment environment = new AmqpEnvironmentBuilder().build();
        Connection connection =
            environment.connectionBuilder().uri("amqp://guest:guest@" + address + "/%2f").build()) {
      declare(connection.management());
      connection.consumerBuilder().queue("resize").messageHandler(Jobs::work).build();
      CompletableFuture<Message> failed = new CompletableFuture<>();
      connection
          .consumerBuilder()
          .queue("resize.failed")
          .messageHandler(
              (context, message) -> {
                context.accept();
                failed.complete(message);
              })
          .build();

      Publisher publisher = connection.publisherBuilder().exchange("images").key("new").build();
      CompletableFuture<Publisher.Status> status = new CompletableFuture<>();
      Message job = publisher.message("cat.png".getBytes(StandardCharsets.UTF_8));
      publisher.publish(job, context -> status.complete(context.status()));
      System.out.println(status.get(10, TimeUnit.SECONDS));

      Message dead = failed.get(10, TimeUnit.SECONDS);
      System.out.printf(
          "%s failed %s times: %s%n",
          new String(dead.body(), StandardCharsets.UTF_8),
          dead.annotation("x-opt-failures"),
          dead.annotation("x-opt-reason"));
    }
  }

  private static void declare(Management management) {
    management.exchange("images").type(Management.ExchangeType.DIRECT).declare();
    management.queue("resize.failed").declare();
    management
        .queue("resize")
        .type(Management.QueueType.QUORUM)
        .deadLetterExchange("")
        .deadLetterRoutingKey("resize.failed")
        .declare();
    management.binding().sourceExchange("images").destinationQueue("resize").key("new").bind();
  }

  private static void work(Consumer.Context context, Message job) {
    if (job.annotation("x-opt-failures") == null) {
      context.requeue(Map.of("x-opt-failures", 1));
    } else {
      int failures = (Integer) job.annotation("x-opt-failures") + 1;
      context.discard(Map.of("x-opt-failures", failures, "x-opt-reason", "not an image"));
    }
  }
}
