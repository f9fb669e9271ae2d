//! Orders for one product in PostgreSQL, with durable commits.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use redlatch::{Client, Fence, Lock};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::sync::{mpsc, oneshot};
use tokio_postgres::config::Host;
use tokio_postgres::{Config, NoTls, Statement};

use crate::contender::redlatch;
use crate::race::{Rates, Runner};
use crate::report::{row, table, times, whole};
use crate::server::Bench;
use crate::worker::{Worker, prompted, say};

const BUYERS: usize = 256;
const ROUNDS: usize = 5;
const SPELL: Duration = Duration::from_millis(400);

const SCHEMA: &str = "
    CREATE TABLE stock (id int PRIMARY KEY, units bigint NOT NULL, fence bigint NOT NULL DEFAULT 0);
    CREATE TABLE orders (id bigserial PRIMARY KEY, buyer bigint NOT NULL);
    INSERT INTO stock VALUES (1, 1000000000);
";
const ONE_ORDER: &str = "
    WITH taken AS (UPDATE stock SET units = units - 1 WHERE id = 1 AND units > 0 RETURNING 1)
    INSERT INTO orders (buyer) SELECT $1 FROM taken
";
const FENCED_ORDERS: &str = "
    WITH taken AS (
        UPDATE stock SET units = units - cardinality($1::bigint[]), fence = $2
        WHERE id = 1 AND units >= cardinality($1::bigint[]) AND fence <= $2 RETURNING 1)
    INSERT INTO orders (buyer) SELECT unnest($1) FROM taken
";
const UNFENCED_ORDERS: &str = "
    WITH taken AS (
        UPDATE stock SET units = units - cardinality($1::bigint[])
        WHERE id = 1 AND units >= cardinality($1::bigint[]) RETURNING 1)
    INSERT INTO orders (buyer) SELECT unnest($1) FROM taken
";

/// Each way of selling, with the forms of which the fastest counts: the connections of each process, and TCP_NODELAY.
const WAYS: [(&str, &[(usize, bool)]); 5] = [
    ("the batcher", &[(1, true)]),
    ("one `UPDATE` and `INSERT` for each", &[(1, true), (1, false), (4, true), (4, false), (16, true)]),
    ("the same under the lock", &[(1, true)]),
    ("batches by hand under the lock", &[(1, true), (1, false)]),
    ("batches by hand with no lock", &[(1, true), (1, false)]),
];

struct Database {
    client: tokio_postgres::Client,
    statement: Statement,
}

async fn connect(url: &str, nodelay: bool) -> tokio_postgres::Client {
    let config: Config = url.parse().unwrap();
    let Host::Tcp(host) = &config.get_hosts()[0] else { panic!("the server is on loopback") };
    let stream = TcpStream::connect((&**host, config.get_ports()[0])).await.unwrap();
    stream.set_nodelay(nodelay).unwrap();
    let (client, connection) = config.connect_raw(stream, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

impl Database {
    async fn open(url: &str, nodelay: bool, sql: &str) -> Arc<Self> {
        let client = connect(url, nodelay).await;
        Arc::new(Self { statement: client.prepare(sql).await.unwrap(), client })
    }

    async fn place(&self, buyers: &[i64], fence: Fence) {
        assert_eq!(
            self.client.execute(&self.statement, &[&buyers, &i64::from(fence)]).await.unwrap(),
            buyers.len() as u64
        );
    }
}

fn with_the_batcher(client: &Client, database: Arc<Database>) -> Runner {
    let sales = client.batcher(move |_, buyers: Vec<i64>, lease| {
        let database = database.clone();
        async move {
            database.place(&buyers, lease.fence()).await;
            Ok::<_, ()>(vec![(); buyers.len()])
        }
    });
    Runner::new(
        Arc::new(sales),
        |sales, buyer, _| async move { sales.submit("sku", buyer as i64).await.unwrap().unwrap() },
    )
}

fn in_batches_by_hand(lock: Option<Lock>, database: Arc<Database>) -> Runner {
    let (sender, mut orders) = mpsc::unbounded_channel::<(i64, oneshot::Sender<()>)>();
    tokio::spawn(async move {
        while let Some(first) = orders.recv().await {
            let guard = match &lock {
                Some(lock) => Some(lock.lock().await.unwrap()),
                None => None,
            };
            let (buyers, callers): (Vec<_>, Vec<_>) =
                [first].into_iter().chain(std::iter::from_fn(|| orders.try_recv().ok())).unzip();
            match guard {
                Some(guard) => database.place(&buyers, guard.fence()).await,
                None => assert_eq!(
                    database.client.execute(&database.statement, &[&buyers]).await.unwrap(),
                    buyers.len() as u64
                ),
            }
            callers.into_iter().for_each(|caller| caller.send(()).unwrap());
        }
    });
    Runner::new(sender, |sender, buyer, _| async move {
        let (caller, placed) = oneshot::channel();
        sender.send((buyer as i64, caller)).unwrap();
        placed.await.unwrap();
    })
}

/// One process. Its arguments are the database, the way, its form, and how many buyers it has.
pub async fn serve(urls: &[String], args: &[String]) {
    let [url, way, connections, nodelay, buyers] = args else { panic!("five arguments") };
    let (client, nodelay) = (redlatch(urls).await, nodelay.parse().unwrap());
    let fenced = Database::open(url, nodelay, FENCED_ORDERS).await;
    let runner = match WAYS.iter().position(|(name, _)| name == way).unwrap() {
        0 => with_the_batcher(&client, fenced),
        1 => {
            let pool = futures_util::future::join_all(
                (0..connections.parse().unwrap()).map(|_| Database::open(url, nodelay, ONE_ORDER)),
            );
            Runner::new(Arc::new(pool.await), |pool, buyer, _| async move {
                let Database { client, statement } = &*pool[buyer % pool.len()];
                assert_eq!(client.execute(statement, &[&(buyer as i64)]).await.unwrap(), 1);
            })
        }
        2 => Runner::new((client.mutex("sku"), fenced), |(lock, database), buyer, _| async move {
            let guard = lock.lock().await.unwrap();
            database.place(&[buyer as i64], guard.fence()).await;
        }),
        3 => in_batches_by_hand(Some(client.mutex("sku")), fenced),
        _ => in_batches_by_hand(None, Database::open(url, nodelay, UNFENCED_ORDERS).await),
    };
    say(&[]);
    while prompted() {
        let started = std::time::Instant::now();
        let rate = runner.rate(buyers.parse().unwrap(), SPELL).await;
        say(&[rate * started.elapsed().as_secs_f64(), started.elapsed().as_secs_f64()]);
    }
}

/// The orders a second of all the processes together.
async fn spell(workers: &mut [Worker]) -> f64 {
    for worker in &mut *workers {
        worker.prompt().await;
    }
    let answers = futures_util::future::join_all(workers.iter_mut().map(Worker::hear)).await;
    answers.iter().map(|answer| answer[0]).sum::<f64>() / answers.iter().map(|answer| answer[1]).fold(0.0, f64::max)
}

async fn start_workers(
    bench: &Bench,
    url: &str,
    processes: usize,
    way: &str,
    (connections, nodelay): (usize, bool),
) -> Vec<Worker> {
    let [connections, nodelay, buyers] =
        [connections.to_string(), nodelay.to_string(), (BUYERS / processes).to_string()];
    let mut workers: Vec<_> = (0..processes)
        .map(|_| Worker::start(&["orders", &bench.urls[0], url, way, &connections, &nodelay, &buyers]))
        .collect();
    futures_util::future::join_all(workers.iter_mut().map(Worker::hear)).await;
    workers
}

pub async fn compare(bench: &Bench) {
    // The server ends when the shell's input is closed.
    let mut postgres = Command::new("sh")
        .args(["-euc", r#". scripts/needs.sh; . scripts/servers.sh; start_postgres >&2; echo "$DATABASE_URL"; cat"#])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
        .env_remove("DATABASE_URL")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let url =
        BufReader::new(postgres.stdout.take().unwrap()).lines().next_line().await.unwrap().expect("PostgreSQL starts");
    let admin = connect(&url, true).await;
    admin.batch_execute(SCHEMA).await.unwrap();

    table("Orders in PostgreSQL by 256 buyers at once", &["Processes", "Way", "Orders a second", "The batcher / this"]);
    for processes in [1, 4] {
        let mut ways = Vec::new();
        for (way, forms) in WAYS {
            let mut best = (0.0, Vec::new());
            for &form in forms {
                let mut workers = start_workers(bench, &url, processes, way, form).await;
                let rate = spell(&mut workers).await.max(spell(&mut workers).await);
                best = if rate > best.0 { (rate, workers) } else { best };
            }
            ways.push((best.1, Rates::default()));
        }
        for _ in 0..ROUNDS {
            for (workers, rates) in &mut ways {
                rates.0.push(spell(workers).await);
            }
        }
        for ((way, _), (_, rates)) in WAYS.iter().zip(&ways) {
            row(&[processes.to_string(), (*way).into(), whole(rates.median()), times(ways[0].1.over(rates))]);
        }
    }
    let balance = admin.query_one("SELECT units + (SELECT count(*) FROM orders) FROM stock", &[]).await.unwrap();
    assert_eq!(balance.get::<_, i64>(0), 1_000_000_000);
    postgres.wait().await.unwrap();
}
