//! Thrift over TCP, plain or under SASL's GSSAPI mechanism (RFC 4752).

use anyhow::{Context, Result, bail, ensure};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use super::gssapi::{SecurityContext, Wrapping};
use super::thrift;
use super::thrift::{Fields, read_length};
use crate::storage::HdfsSettings;

// The status bytes that start each message of a login in Thrift's SASL transport.
const STATUS_START: u8 = 1;
const STATUS_OK: u8 = 2;
const STATUS_COMPLETE: u8 = 5;

/// A TCP connection that carries one Thrift call at a time.
pub(crate) struct ThriftConnection {
    stream: BufReader<TcpStream>,
    /// The login and the protection that was agreed, once `authenticate` has succeeded.
    sasl: Option<(SecurityContext, Protection)>,
}

/// How the messages after the login are protected. The values are the bits that RFC 4752 gives them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Protection {
    /// Messages are sent as they are.
    Authentication = 1,
    /// Messages are signed.
    Integrity = 2,
    /// Messages are signed and encrypted.
    Privacy = 4,
}

impl Protection {
    fn wrapping(self) -> Option<Wrapping> {
        match self {
            Self::Authentication => None,
            Self::Integrity => Some(Wrapping::Signed),
            Self::Privacy => Some(Wrapping::Sealed),
        }
    }
}

impl ThriftConnection {
    pub(crate) async fn open(host: &str, port: u16) -> Result<Self> {
        Ok(Self {
            stream: BufReader::new(TcpStream::connect(format!("{host}:{port}")).await?),
            sasl: None,
        })
    }

    /// Logs in to `service` as the lake's principal, with the strongest protection that it offers.
    pub(crate) async fn authenticate(
        &mut self,
        service: String,
        client: HdfsSettings,
    ) -> Result<()> {
        let (mut context, mut step) = spawn_blocking(move || {
            let mut context = SecurityContext::new(
                &service,
                client.principal.as_deref().zip(client.keytab.as_deref()),
            )?;
            context.step(&[]).map(|step| (context, step))
        })
        .await??;
        self.send(&[STATUS_START], b"GSSAPI").await?;
        let offer = loop {
            let (token, is_complete) = step;
            let answer = self.negotiate(STATUS_OK, &token).await?;
            if is_complete {
                // The offer and the choice are only signed, whichever protection they then agree on.
                break context.unwrap(&answer, Wrapping::Signed)?;
            }
            step = context.step(&answer)?;
        };
        let strongest_first = [
            Protection::Privacy,
            Protection::Integrity,
            Protection::Authentication,
        ];
        let protection = strongest_first
            .into_iter()
            .find(|&one| offer.first().is_some_and(|bits| bits & one as u8 != 0));
        let protection = protection.context("the metastore offers no known protection")?;
        // The last three bytes are the longest message that we take.
        self.negotiate(
            STATUS_COMPLETE,
            &context.wrap(&[protection as u8, 0xff, 0xff, 0xff], Wrapping::Signed)?,
        )
        .await?;
        self.sasl = Some((context, protection));
        Ok(())
    }

    pub(crate) async fn call(&mut self, method: &str, arguments: Fields) -> Result<Fields> {
        let mut message = thrift::encode_call(method, arguments);
        let Some((context, protection)) = &mut self.sasl else {
            self.stream.write_all(&message).await?;
            return thrift::read_reply(&mut self.stream).await;
        };
        let wrapping = protection.wrapping();
        if let Some(wrapping) = wrapping {
            message = context.wrap(&message, wrapping)?;
        }
        self.send(&[], &message).await?;
        let mut answer = self.receive().await?;
        if let Some(wrapping) = wrapping
            && let Some((context, _)) = &mut self.sasl
        {
            answer = context.unwrap(&answer, wrapping)?;
        }
        thrift::read_reply(&mut answer.as_slice()).await
    }

    /// Sends one message of the login, and returns the server's answer.
    async fn negotiate(&mut self, status: u8, token: &[u8]) -> Result<Vec<u8>> {
        self.send(&[status], token).await?;
        let Ok(status) = self.stream.read_u8().await else {
            bail!("it hung up on the login; does it use Kerberos?")
        };
        let answer = self.receive().await?;
        ensure!(
            status == STATUS_OK || status == STATUS_COMPLETE,
            "it refused the login: {}",
            String::from_utf8_lossy(&answer)
        );
        Ok(answer)
    }

    async fn send(&mut self, prefix: &[u8], bytes: &[u8]) -> Result<()> {
        Ok(self
            .stream
            .write_all(&[prefix, &(bytes.len() as u32).to_be_bytes(), bytes].concat())
            .await?)
    }

    async fn receive(&mut self) -> Result<Vec<u8>> {
        let mut bytes = vec![0; read_length(&mut self.stream).await?];
        self.stream.read_exact(&mut bytes).await?;
        Ok(bytes)
    }
}
