// The kernel of convolution.cuh that only stores its results. This text is compiled at run time, after
// output_stage.cuh.

extern "C" __global__ void __launch_bounds__(kConvolutionThreads, 1)
    convolve(const GRID_CONSTANT ConvolutionArguments p) {
  const Convolver own = Convolver::set_up(p);
  if (own.only_copies()) return own.copy();
  OutputStage output{own};
  own.multiply([](Tile) {},
               [&](int a_block, Tile tile, const Convolver::Sums& sums) { output.send(a_block, tile, sums); });
  if (output.is_sender()) await_stored_boxes();
}
