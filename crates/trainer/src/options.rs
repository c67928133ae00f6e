//! The command line that the examples share.

use std::process;

use candle_core::{Device, Tensor};
use leakfinder::Report;

use crate::DeviceChoice;

const USAGE: &str = "\
Options:
  --device cpu|cuda|cuda:N  where to train [default: cuda if there is one, else cpu]
  --iterations N            how long to train
  --fixed                   run the loop with its fault mended
  --json                    print the report as JSON";

/// What an example was asked to do.
#[derive(Clone, Debug)]
pub struct Options {
    /// Where to train.
    pub device: Device,
    /// How long to train.
    pub iterations: usize,
    /// Whether to run the loop with its fault mended.
    pub fixed: bool,
    json: bool,
}

impl Options {
    /// Reads the process's arguments. If they are wrong, says why and exits with status 2.
    pub fn from_args(default_iterations: usize) -> Self {
        let mut args = pico_args::Arguments::from_env();
        if args.contains(["-h", "--help"]) {
            println!("{USAGE}");
            process::exit(0);
        }
        Self::parse(args, default_iterations).unwrap_or_else(|error| {
            eprintln!("error: {error}\n\n{USAGE}");
            process::exit(2)
        })
    }

    fn parse(
        mut args: pico_args::Arguments,
        default_iterations: usize,
    ) -> Result<Self, Box<dyn std::error::Error>> {
        let device: DeviceChoice = args.opt_value_from_str("--device")?.unwrap_or_default();
        let iterations = args.opt_value_from_str("--iterations")?.unwrap_or(default_iterations);
        let (fixed, json) = (args.contains("--fixed"), args.contains("--json"));
        if let Some(unknown) = args.finish().first() {
            return Err(format!("unexpected argument {unknown:?}").into());
        }
        Ok(Self { device: device.open()?, iterations, fixed, json })
    }

    /// The tensor itself, or with `--fixed` the same values without their autograd graph.
    pub fn detach_if_fixed(&self, tensor: Tensor) -> Tensor {
        if self.fixed { tensor.detach() } else { tensor }
    }

    /// Prints the report in the form that was asked for.
    pub fn print(&self, report: &Report) {
        if self.json {
            println!("{}", report.to_json());
        } else {
            println!("{report}");
        }
    }
}
