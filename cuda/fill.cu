// Dot products for a cache.
#include "tile.cuh"

// Grid: column tiles x row tiles x blocks.
template <class Real, int PER>
__global__ void __launch_bounds__(TILE_THREADS, TILE_BLOCKS<Real, PER>) fill(
    Points<Real> points,
    Cache cache,
    Real* stored,  // out: the cache's own dot products
    const int* rows,  // indexed by a block's [first, last)
    const int* columns,  // the data row of each cache column
    const Block* blocks,
    int mirror  // compute only row <= column, and store both sides
) {
  __shared__ Tile<Real, PER> tile;
  const Block block = blocks[blockIdx.z];
  const int first = block.first + blockIdx.y * tile.SIDE;
  const int first_column = block.first_column + blockIdx.x * tile.SIDE;
  if (first >= block.last || first_column >= block.last_column) return;
  if (mirror && first >= first_column + tile.SIDE) return;

  if (threadIdx.x < tile.SIDE) {
    tile.source_rows[threadIdx.x] = rows[min(first + int(threadIdx.x), block.last - 1)];
    tile.target_rows[threadIdx.x] = columns[min(first_column + int(threadIdx.x), block.last_column - 1)];
  }
  __syncthreads();

  Real dots[PER][PER];
  dot_tile(tile, points, points, Cache{}, dots);
  for_each_value(dots, [&](int source, int target, Real dot) {
    const int row = first + source, column = first_column + target;
    if (row >= block.last || column >= block.last_column || (mirror && row > column)) return;
    stored[cache.slot[tile.source_rows[source]] * cache.stride + column] = dot;
    if (mirror && row < column) stored[column * cache.stride + row] = dot;
  });
}
