//! `wasi:cli`, `wasi:config`, `wasi:logging`, `wasi:clocks` and `wasi:random`.

use verbatim_format::{Answer, Call, Code, Op};
use wasmtime::Result;
use wasmtime::component::Resource;

use super::bindings::wasi::cli::terminal_input::TerminalInput;
use super::bindings::wasi::cli::terminal_output::TerminalOutput;
use super::bindings::wasi::clocks::wall_clock::Datetime;
use super::bindings::wasi::logging::logging::Level;
use super::bindings::wasi::{cli, clocks, config, logging, random};
use super::io::{Input, Output, Pollable};
use super::{Guest, InstanceEnded, check_name_size, constant, json};

const NANOSECONDS: u64 = 1_000_000_000;
const MAX_STDERR_TAIL: usize = 2048;

impl Guest {
    pub(super) fn print(&mut self, error: bool, bytes: Vec<u8>) -> Result<()> {
        if error {
            self.stderr_tail.extend_from_slice(&bytes);
            self.stderr_tail.drain(..self.stderr_tail.len().saturating_sub(MAX_STDERR_TAIL));
        }
        self.effect(Call::new(Op::Print { error }).data(bytes)).map(drop)
    }

    fn environment(&mut self) -> Result<Vec<(String, String)>> {
        json(&self.effect(Call::new(Op::Environment))?)
    }

    pub(super) fn clock(&mut self, wall: bool) -> Result<u64> {
        Ok(self.effect(Call::new(Op::Clock { wall }))?.clock_reading().unwrap_or_default())
    }

    fn shown_time(&mut self, wall: bool) -> Result<u64> {
        let reading = self.clock(wall)?;
        Ok(self.handler.show_time(wall, reading))
    }

    fn random(&mut self, length: u64) -> Result<Vec<u8>> {
        self.check_body(length)?;
        Ok(self.effect(Call::new(Op::Random { length }))?.data)
    }

    fn random_number(&mut self) -> Result<u64> {
        Ok(u64::from_le_bytes(self.random(8)?.try_into().unwrap_or_default()))
    }
}

impl cli::environment::Host for Guest {
    fn get_environment(&mut self) -> Result<Vec<(String, String)>> {
        self.environment()
    }

    constant! {
        get_arguments() -> Vec<String> = Vec::new();
        initial_cwd() -> Option<String> = None;
    }
}

impl config::store::Host for Guest {
    fn get(&mut self, key: String) -> Result<Result<Option<String>, config::store::Error>> {
        check_name_size(key.len())?;
        Ok(Ok(self.environment()?.into_iter().find(|(name, _)| *name == key).map(|(_, value)| value)))
    }

    fn get_all(&mut self) -> Result<Result<Vec<(String, String)>, config::store::Error>> {
        self.environment().map(Ok)
    }
}

/// A message is a write to standard error that also has a context and a level, so all that reads journals treats them alike.
impl logging::logging::Host for Guest {
    fn log(&mut self, level: Level, context: String, message: String) -> Result<()> {
        let level = match level {
            Level::Trace => "trace",
            Level::Debug => "debug",
            Level::Info => "info",
            Level::Warn => "warn",
            Level::Error => "error",
            Level::Critical => "critical",
        };
        self.effect(Call::new(Op::Print { error: true }).target(context).detail(level).data(message)).map(drop)
    }
}

impl cli::exit::Host for Guest {
    fn exit(&mut self, status: Result<(), ()>) -> Result<()> {
        self.exit_with_code(status.is_err().into())
    }

    fn exit_with_code(&mut self, status: u8) -> Result<()> {
        let failure = Answer::error(Code::Exit, self.with_stderr_tail(format!("it exited with status {status}")));
        Err(InstanceEnded(if status == 0 { Answer::default() } else { failure.with_exit_status(status) }).into())
    }
}

impl cli::stdin::Host for Guest {
    fn get_stdin(&mut self) -> Result<Resource<Input>> {
        self.push(Input::Closed)
    }
}

impl cli::stdout::Host for Guest {
    fn get_stdout(&mut self) -> Result<Resource<Output>> {
        self.push(Output::Print { error: false })
    }
}

impl cli::stderr::Host for Guest {
    fn get_stderr(&mut self) -> Result<Resource<Output>> {
        self.push(Output::Print { error: true })
    }
}

impl cli::terminal_input::Host for Guest {}

impl cli::terminal_input::HostTerminalInput for Guest {
    constant! { drop(Resource<TerminalInput>) -> () = (); }
}

impl cli::terminal_output::Host for Guest {}

impl cli::terminal_output::HostTerminalOutput for Guest {
    constant! { drop(Resource<TerminalOutput>) -> () = (); }
}

impl cli::terminal_stdin::Host for Guest {
    constant! { get_terminal_stdin() -> Option<Resource<TerminalInput>> = None; }
}

impl cli::terminal_stdout::Host for Guest {
    constant! { get_terminal_stdout() -> Option<Resource<TerminalOutput>> = None; }
}

impl cli::terminal_stderr::Host for Guest {
    constant! { get_terminal_stderr() -> Option<Resource<TerminalOutput>> = None; }
}

impl clocks::wall_clock::Host for Guest {
    fn now(&mut self) -> Result<Datetime> {
        let now = self.shown_time(true)?;
        Ok(Datetime { seconds: now / NANOSECONDS, nanoseconds: (now % NANOSECONDS) as u32 })
    }

    constant! { resolution() -> Datetime = Datetime { seconds: 0, nanoseconds: 1 }; }
}

impl clocks::monotonic_clock::Host for Guest {
    fn now(&mut self) -> Result<u64> {
        self.shown_time(false)
    }

    fn subscribe_instant(&mut self, when: u64) -> Result<Resource<Pollable>> {
        self.push(Pollable::Until(self.handler.reading_at(when)))
    }

    fn subscribe_duration(&mut self, duration: u64) -> Result<Resource<Pollable>> {
        let when = self.clock(false)?.saturating_add(duration);
        self.push(Pollable::Until(when))
    }

    constant! { resolution() -> u64 = 1; }
}

/// The bindings ask for this unstable interface; the linker refuses it, as it does any unknown import.
impl clocks::timezone::Host for Guest {
    constant! {
        utc_offset(Datetime) -> i32 = 0;
        display(Datetime) -> clocks::timezone::TimezoneDisplay =
            clocks::timezone::TimezoneDisplay { utc_offset: 0, name: "UTC".into(), in_daylight_saving_time: false };
    }
}

impl random::random::Host for Guest {
    fn get_random_bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        self.random(length)
    }

    fn get_random_u64(&mut self) -> Result<u64> {
        self.random_number()
    }
}

impl random::insecure::Host for Guest {
    fn get_insecure_random_bytes(&mut self, length: u64) -> Result<Vec<u8>> {
        self.random(length)
    }

    fn get_insecure_random_u64(&mut self) -> Result<u64> {
        self.random_number()
    }
}

impl random::insecure_seed::Host for Guest {
    fn insecure_seed(&mut self) -> Result<(u64, u64)> {
        Ok((self.random_number()?, self.random_number()?))
    }
}
