import static java.nio.charset.StandardCharsets.UTF_8;

import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentSkipListMap;
import java.util.concurrent.CountDownLatch;
import org.apache.rocketmq.client.consumer.DefaultMQPushConsumer;
import org.apache.rocketmq.client.consumer.listener.ConsumeOrderlyStatus;
import org.apache.rocketmq.client.consumer.listener.MessageListenerOrderly;
import org.apache.rocketmq.client.producer.DefaultMQProducer;
import org.apache.rocketmq.common.consumer.ConsumeFromWhere;
import org.apache.rocketmq.common.message.Message;
import org.apache.rocketmq.common.message.MessageExt;

/** Sends the steps of three orders with RocketMQ's own client, and consumes each in sequence. */
public final class Orders {
  private static final String TOPIC = "order-steps";
  private static final int ORDERS = 3;
  private static final List<String> STEPS = List.of("created", "paid", "shipped");

  private Orders() {}

  /** The argument is the broker's address, which stands where the name server's would. */
  public static void main(String[] args) throws Exception {
    String address = args.length > 0 ? args[0] : "127.0.0.1:9876";
    send(address);
    consume(address).forEach((order, steps) -> System.out.println(order + ": " + steps));
  }

  private static void send(String address) throws Exception {
    DefaultMQProducer producer = new DefaultMQProducer("shop");
    producer.setNamesrvAddr(address);
    producer.start();
    try {
      for (String step : STEPS) {
        for (int order = 1; order <= ORDERS; order++) {
          Message message = new Message(TOPIC, step, "order-" + order, step.getBytes(UTF_8));
          // All steps of an order go to one partition. The call returns after the fsync.
          producer.send(message, (queues, sent, id) -> queues.get((int) id % queues.size()), order);
        }
      }
    } finally {
      producer.shutdown();
    }
  }

  private static Map<String, List<String>> consume(String address) throws Exception {
    DefaultMQPushConsumer consumer = new DefaultMQPushConsumer("warehouse");
    consumer.setNamesrvAddr(address);
    consumer.setConsumeFromWhere(ConsumeFromWhere.CONSUME_FROM_FIRST_OFFSET);
    consumer.subscribe(TOPIC, "*");
    Map<String, List<String>> seen = new ConcurrentSkipListMap<>();
    CountDownLatch left = new CountDownLatch(ORDERS * STEPS.size());
    MessageListenerOrderly listener = (messages, context) -> {
      for (MessageExt message : messages) {
        List<String> steps = seen.computeIfAbsent(message.getKeys(), order -> new ArrayList<>());
        steps.add(new String(message.getBody(), UTF_8));
        left.countDown();
      }
      return ConsumeOrderlyStatus.SUCCESS;
    };
    consumer.registerMessageListener(listener);
    consumer.start();
    left.await();
    consumer.shutdown();
    return seen;
  }
}
