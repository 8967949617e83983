//! A PostgreSQL server of a test's own, on loopback. The store's unit tests use it too.

use std::fs::{self, File};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use tempfile::TempDir;

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

pub struct Postgres {
    pub port: u16,
    folder: TempDir,
    process: Option<Child>,
}

impl Postgres {
    pub fn new(port: u16) -> Self {
        Self::made_by(port, "initdb", &["--auth=trust", "--no-sync", "--username=waystation"])
    }

    pub fn made_by(port: u16, program: &str, arguments: &[&str]) -> Self {
        let mut server = Self { port, folder: TempDir::new().unwrap(), process: None };
        chown(server.folder.path(), geteuid().is_root().then_some(NOBODY), None).unwrap();
        let made = server.command(program).args(["-D", "data"]).args(arguments).output().unwrap();
        assert!(made.status.success(), "{made:?}");
        server.start();
        server
    }

    fn command(&self, program: &str) -> Command {
        let debians = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let mut command = Command::new(
            debians
                .map(|version| version.path().join("bin").join(program))
                .max()
                .unwrap_or(program.into()),
        );
        command.current_dir(self.folder.path());
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    pub fn start(&mut self) {
        let log = File::create(self.folder.path().join("log")).unwrap();
        let arguments = ["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &self.port.to_string()];
        self.process = Some(self.command("postgres").args(arguments).stderr(log).spawn().unwrap());
        let start = Instant::now();
        while self.sql("SELECT").is_err() {
            assert!(
                start.elapsed().as_secs() < 60,
                "{:?}",
                fs::read_to_string(self.folder.path().join("log"))
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    /// With no checkpoint, as in a crash.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            kill_process(Pid::from_child(&process), Signal::QUIT).unwrap();
            process.wait().unwrap();
        }
    }

    pub fn url(&self) -> String {
        format!("postgres://waystation@127.0.0.1:{}/postgres", self.port)
    }

    pub fn sql(&self, sql: &str) -> Result<String, String> {
        let output = self.command("psql").args(["-XAtc", sql, &self.url()]).output().unwrap();
        let [out, error] = [output.stdout, output.stderr]
            .map(|text| String::from_utf8_lossy(&text).trim().to_owned());
        if output.status.success() { Ok(out) } else { Err(error) }
    }

    /// A file in its data folder that only it can read.
    #[allow(dead_code, reason = "the unit tests do not need it")]
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        let path: PathBuf = self.folder.path().join("data").join(name);
        fs::write(&path, content).unwrap();
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).unwrap();
        chown(&path, geteuid().is_root().then_some(NOBODY), None).unwrap();
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
