//! A program with a broker inside, and a protocol of its own: `PUT queue text` and `TAKE queue`, a line each.
//!
//! The adapter only translates. Routing, storage, confirms and permissions come from the core.

use anyhow::{Result, bail};
use async_trait::async_trait;
use crossdock_core::{Adapter, Broker, Client, ClientInfo, Connection, Draft, Options, Peer, QueueSpec};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

const LONGEST_LINE: u64 = 4096;

struct Lines;

#[async_trait]
impl Adapter for Lines {
    fn name(&self) -> &'static str {
        "lines"
    }

    async fn serve(&self, connection: Connection, broker: Broker) {
        if let Err(error) = converse(connection, broker).await {
            eprintln!("a connection has ended: {error}");
        }
    }
}

async fn converse(Connection { transport, peer, .. }: Connection, broker: Broker) -> Result<()> {
    let identity = broker.log_in("guest", b"guest", &peer).await?;
    let mut client = broker.open(identity, "/", ClientInfo::new("lines", peer))?;
    let (mut stream, mut line) = (BufReader::new(transport), String::new());
    while (&mut stream).take(LONGEST_LINE).read_line(&mut line).await? > 0 && line.ends_with('\n') {
        let answer = answer(&mut client, line.trim_end()).await.unwrap_or_else(|error| format!("ERROR {error}"));
        stream.write_all(format!("{answer}\n").as_bytes()).await?;
        line.clear();
    }
    Ok(())
}

async fn answer(client: &mut Client, line: &str) -> Result<String> {
    match line.splitn(3, ' ').collect::<Vec<_>>()[..] {
        ["PUT", queue, text] => {
            let mut spec = QueueSpec::new(queue);
            spec.durable = true;
            client.declare_queue(spec).await?;
            let mut draft = Draft::new(b"", queue.as_bytes(), text.as_bytes());
            draft.persistent = true;
            client.publish(&draft, None)?;
            client.sync().await?;
            Ok("STORED".into())
        }
        ["TAKE", queue] => Ok(match client.fetch(queue, true).await? {
            Some(fetched) => format!("MESSAGE {}", fetched.delivery.message.body().escape_ascii()),
            None => "EMPTY".into(),
        }),
        _ => bail!("say PUT queue text, or TAKE queue"),
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let broker = Broker::start(Options::new(folder.path())).await?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let mut user = BufReader::new(TcpStream::connect(listener.local_addr()?).await?);
    let (socket, address) = listener.accept().await?;
    let serving = Lines.serve(Connection::new(socket, Peer::new(address, listener.local_addr()?)), broker.clone());

    let talking = async move {
        for request in ["PUT jobs water the plants", "TAKE jobs", "TAKE jobs", "TAKE chores"] {
            user.write_all(format!("{request}\n").as_bytes()).await?;
            let mut answer = String::new();
            user.read_line(&mut answer).await?;
            print!("{request}: {answer}");
        }
        anyhow::Ok(())
    };
    tokio::join!(serving, talking).1?;
    Ok(broker.stop().await?)
}
