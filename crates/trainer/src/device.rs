//! The `--device` option.

use std::fmt;
use std::str::FromStr;

use candle_core::{Device, Error, Result};

/// A device as a user names it: `cpu`, `cuda`, `cuda:N` or `auto`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceChoice {
    /// The first CUDA device if this build and this machine have one, else the CPU.
    #[default]
    Auto,
    /// The CPU.
    Cpu,
    /// The CUDA device with this ordinal.
    Cuda(u16),
}

impl DeviceChoice {
    /// Opens the device, or says why it cannot be used and what to do.
    pub fn open(self) -> Result<Device> {
        match self {
            Self::Auto => Ok(Device::new_cuda(0).unwrap_or(Device::Cpu)),
            Self::Cpu => Ok(Device::Cpu),
            Self::Cuda(_) if !candle_core::utils::cuda_is_available() => Err(Error::Msg(format!(
                "cannot use {self}: this build has no CUDA support; \
                 build with `--features cuda`, or pass `--device cpu`"
            ))),
            Self::Cuda(ordinal) => Device::new_cuda(ordinal.into()).map_err(|cause| {
                Error::Msg(format!(
                    "cannot use {self}: {cause}; \
                     check that `nvidia-smi` lists it, or pass `--device cpu`"
                ))
            }),
        }
    }
}

impl FromStr for DeviceChoice {
    type Err = String;

    fn from_str(name: &str) -> std::result::Result<Self, String> {
        match name {
            "auto" => Ok(Self::Auto),
            "cpu" => Ok(Self::Cpu),
            "cuda" => Ok(Self::Cuda(0)),
            other => other
                .strip_prefix("cuda:")
                .and_then(|ordinal| ordinal.parse().ok())
                .map(Self::Cuda)
                .ok_or_else(|| format!("unknown device {other:?}: use cpu, cuda or cuda:N")),
        }
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Auto => f.write_str("auto"),
            Self::Cpu => f.write_str("cpu"),
            Self::Cuda(ordinal) => write!(f, "cuda:{ordinal}"),
        }
    }
}
