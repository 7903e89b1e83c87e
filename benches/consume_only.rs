//! Reads a topic and does nothing with it: the floor under any consumer. `benches/run` starts it.

use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [brokers, topic, partitions, count] = args.as_slice() else {
        bail!("this is one part of the benchmark; start it with benches/run");
    };
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "consume-only")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "5")
        .set("fetch.wait.max.ms", "10")
        .set("queued.min.messages", "20000")
        .set("queued.max.messages.kbytes", "8192")
        .set("fetch.max.bytes", "1048576")
        .create()?;
    let mut assignment = TopicPartitionList::new();
    for partition in 0..partitions.parse()? {
        assignment.add_partition_offset(topic, partition, Offset::Offset(0))?;
    }
    consumer.assign(&assignment)?;

    for _ in 0..count.parse::<u64>()? {
        let message = consumer
            .poll(Duration::from_secs(60))
            .context("the topic has fewer messages than asked for")??;
        black_box(message.payload());
    }
    Ok(())
}
