# An .ipuexe package. The layout on the wire is ipu-stack's, with one added field that its readers ignore.
@0xd3bce605d3d25b4f;

using import "step.capnp".Step;

struct Application {
  schemaVersion @0 :UInt32;
  compilerVersion @1 :Text;
  target @2 :Text;
  tileMemoryBase @3 :UInt32;
  tileMemorySize @4 :UInt32;
  tiles @5 :List(TileImage);
  inputs @6 :List(Binding);
  outputs @7 :List(Binding);
  weights @8 :List(Binding);
  hostExchange @9 :HostExchange;
  entryPoints @10 :List(EntryPoint);
  deviceConfigWrites @11 :List(DeviceConfigWrite);
  profileTiles @12 :List(TileProfilePlan);
  debugSymbols @13 :List(DebugSymbol);
  debugRegions @14 :List(DebugRegion);
  ipuflow @15 :Extension;
}

struct TileImage {
  physicalTile @0 :UInt32;
  entryPoint @1 :UInt32;
  segments @2 :List(Segment);
  commandAddress @3 :UInt32;
  diagnosticAddress @4 :UInt32;
}
struct Segment { address @0 :UInt32; memorySize @1 :UInt32; data @2 :Data; flags @3 :UInt32; }

struct Binding { name @0 :Text; dtype @1 :Text; shape @2 :List(UInt32); slices @3 :List(RegionSlice); }
struct RegionSlice { tile @0 :UInt32; tileAddress @1 :UInt32; fileOffset @2 :UInt64; size @3 :UInt64; }

struct HostExchange {
  startupMark @0 :UInt32;
  commandPage @1 :UInt32;
  commandOffset @2 :UInt64;
  pages @3 :List(HostPage);
  attachOrder @4 :List(UInt32);
  calls @5 :List(HostCall);
}
struct HostPage { index @0 :UInt32; size @1 :UInt64; }
struct HostCall {
  name @0 :Text;
  command @1 :UInt32;
  phases @2 :UInt32;
  inputs @3 :List(HostSlice);
  outputs @4 :List(HostSlice);
  invocations @5 :UInt32 = 1;
  inputBatchEnds @6 :List(UInt32);
  outputBatchEnds @7 :List(UInt32);
}
struct HostSlice { page @0 :UInt32; pageOffset @1 :UInt64; fileOffset @2 :UInt64; size @3 :UInt64; }

struct EntryPoint { name @0 :Text; command @1 :UInt32; externalSyncs @2 :UInt32; }
struct DeviceConfigWrite { offset @0 :UInt32; value @1 :UInt32; }
struct TileProfilePlan { physicalTile @0 :UInt32; steps @1 :List(Step); }
struct DebugSymbol { name @0 :Text; address @1 :UInt32; }
struct DebugRegion { physicalTile @0 :UInt32; address @1 :UInt32; size @2 :UInt32; name @3 :Text; }

struct Extension {
  version @0 :UInt32;                # 0 when the field is absent
  tiles @1 :List(UInt32);            # the physical number of each tile of the build
  cycleEstimate @2 :UInt64;          # of a call; generous, since timeouts are set from it
  layouts @3 :List(BindingLayout);
  ampFlags @4 :List(UInt8);          # the SDK's matrix flags, as ipuflow/target/amp.py orders them; none for placeholders
  entries @5 :List(Entry);
  requests @6 :List(Request);        # numbered from 1
  hostBuffers @7 :List(HostBuffer);
  operations @8 :List(Text);         # by node of the graph
  operationSpans @9 :Data;           # four UInt32 for each stretch of code: physical tile, start, end, node
  tilesUsed @10 :UInt32;             # that run a kernel

  # Since version 2.
  takesSeed @11 :Bool;               # whether `initialize` reads a seed for the random numbers from the command page
  joined @12 :List(Joined);
  fused @13 :List(Fused);
  sources @14 :Text;                 # a line for each operation whose source is known: its name, a tab, and file:line
  rolled @15 :List(Rolled);
}

# A loop that was rolled up from layers. Its body is the nodes from `first` to before `stop`, which have the first
# layer's operations. `operations` lists those, and then the same number for each later layer.
struct Rolled {
  first @0 :UInt32;
  stop @1 :UInt32;
  counter @2 :UInt32;                # the address of the word in which a tile counts the loop's passes
  layers @3 :UInt32;
  operations @4 :List(Text);
}

# A parameter that is several of the user's, side by side along its last axis, or with byRows (since version 2) its first.
struct Joined { name @0 :Text; parts @1 :List(Part); byRows @2 :Bool; }
struct Part { name @0 :Text; size @1 :UInt32; }

# The nodes that are computed inside the kernel of another; see ipuflow/formats/error_codes.py.
struct Fused { node @0 :UInt32; members @1 :List(UInt32); }

# A call with the names of its tensors. Their bindings are the next of the package's inputs and outputs.
struct Entry {
  name @0 :Text;
  inputs @1 :List(Text);
  outputs @2 :List(Text);
  makesRequests @3 :Bool;
  accepted @4 :List(Accepted);       # since version 2
}

# An input may also be given in this dtype, as NumPy names it.
struct Accepted { name @0 :Text; dtype @1 :Text; }

# What the tiles may ask for between a call's inputs and its outputs; see ipuflow/driver/streams.py.
struct Request { kind @0 :Text; node @1 :UInt32; binding @2 :Binding; layout @3 :BindingLayout; call @4 :HostCall; }
struct HostBuffer { name @0 :Text; dtype @1 :Text; shape @2 :List(UInt64); }

# How a binding's bytes follow from its tensor; see ipuflow/target/layout.py. With no axes, they are the same.
struct BindingLayout {
  name @0 :Text;
  minor @1 :Int32;
  axes @2 :List(Axis);
  shape @3 :List(UInt32);
  views @4 :List(View);              # since version 2: from the user's array, whose shape the first has, to the tensor
}

# Give an array `shape`; take `positions` along `axis`, with zeros for the one past the end; then permute its axes.
struct View { shape @0 :List(UInt32); axis @1 :UInt32; positions @2 :List(UInt32); permutation @3 :List(UInt32); }
struct Axis { starts @0 :List(UInt32); stops @1 :List(UInt32); block @2 :UInt32; }
