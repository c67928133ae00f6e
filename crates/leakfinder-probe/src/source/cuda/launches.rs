//! The hooks of calls that allocate implicitly, and so can fail for want of memory: a kernel
//! is loaded at its first use, and a graph's memory is mapped at its launch.

use std::ffi::{c_int, c_uint};

use leakfinder_recording::Memory;

use super::driver::{self, Handle, OUT_OF_MEMORY};
use crate::source::failure;
use crate::source::hook::hooks;

hooks! {
    static HOOKS;
    fn cuLaunchKernel(function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, x: c_uint, y: c_uint, z: c_uint,
        shared: c_uint, stream: Handle, parameters: Handle, extra: Handle) -> c_int =
        |real| checked(real(function, grid_x, grid_y, grid_z, x, y, z, shared, stream, parameters, extra));
    fn cuLaunchKernel_ptsz(function: Handle, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, x: c_uint, y: c_uint, z: c_uint,
        shared: c_uint, stream: Handle, parameters: Handle, extra: Handle) -> c_int =
        |real| checked(real(function, grid_x, grid_y, grid_z, x, y, z, shared, stream, parameters, extra));
    fn cuLaunchKernelEx(config: Handle, function: Handle, parameters: Handle, extra: Handle) -> c_int =
        |real| checked(real(config, function, parameters, extra));
    fn cuLaunchKernelEx_ptsz(config: Handle, function: Handle, parameters: Handle, extra: Handle) -> c_int =
        |real| checked(real(config, function, parameters, extra));
    fn cuGraphLaunch(graph: Handle, stream: Handle) -> c_int = |real| checked(real(graph, stream));
    fn cuGraphLaunch_ptsz(graph: Handle, stream: Handle) -> c_int =
        |real| checked(real(graph, stream));
    fn cuGraphUpload(graph: Handle, stream: Handle) -> c_int = |real| checked(real(graph, stream));
    fn cuGraphUpload_ptsz(graph: Handle, stream: Handle) -> c_int =
        |real| checked(real(graph, stream));
    fn cuGraphInstantiateWithFlags(made: Handle, graph: Handle, flags: u64) -> c_int =
        |real| checked(real(made, graph, flags));
    fn cuModuleLoad(made: Handle, path: Handle) -> c_int = |real| checked(real(made, path));
    fn cuModuleLoadData(made: Handle, image: Handle) -> c_int = |real| checked(real(made, image));
    fn cuModuleLoadDataEx(made: Handle, image: Handle, count: c_uint, options: Handle, values: Handle) -> c_int =
        |real| checked(real(made, image, count, options, values));
    fn cuModuleGetFunction(found: Handle, module: Handle, name: Handle) -> c_int =
        |real| checked(real(found, module, name));
}

#[inline]
fn checked(status: c_int) -> c_int {
    if status == OUT_OF_MEMORY {
        failure::report(Memory::Cuda(driver::current_device().unwrap_or(0)), 0, &mut || false);
    }
    status
}
