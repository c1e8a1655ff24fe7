import jakarta.jms.Connection;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * A transacted Qpid JMS session over AMQP 1.0. It takes a request and sends two bookings, all or
 * nothing.
 *
 * <p>Usage: Transfers [HOST:PORT]
 */
public final class Transfers {
  private static final long PATIENCE_MS = 10_000;

  private Transfers() {}

  /** Handles one request twice: the first time it is rolled back. */
  public static void main(String[] args) throws JMSException {
    String address = args.length > 0 ? args[0] : "localhost:5672";
    JmsConnectionFactory factory = new JmsConnectionFactory("guest", "guest", "amqp://" + address);
    try (Connection connection = factory.createConnection()) {
      connection.start();
      Session session = connection.createSession(true, Session.SESSION_TRANSACTED);
      // A plain name is a durable queue, which is declared if it is missing.
      Queue requests = session.createQueue("transfers");
      Queue bookings = session.createQueue("bookings");
      MessageConsumer worker = session.createConsumer(requests);
      MessageProducer ledger = session.createProducer(bookings);

      session.createProducer(requests).send(session.createTextMessage("20"));
      session.commit();

      for (String attempt : new String[] {"first", "second"}) {
        Message request = worker.receive(PATIENCE_MS);
        String amount = request.getBody(String.class);
        ledger.send(session.createTextMessage("debit " + amount + ", " + attempt + " attempt"));
        ledger.send(session.createTextMessage("credit " + amount + ", " + attempt + " attempt"));
        if (request.getJMSRedelivered()) {
          session.commit();
        } else {
          session.rollback();
        }
      }

      MessageConsumer auditor = session.createConsumer(bookings);
      for (Message next = auditor.receive(PATIENCE_MS);
          next != null;
          next = auditor.receiveNoWait()) {
        System.out.println(next.getBody(String.class));
      }
      System.out.println("requests left: " + (worker.receiveNoWait() == null ? "none" : "some"));
      session.commit();
    }
  }
}
