# A cycle profile. The layout on the wire is ipu-stack's.
@0xbadb9c24f7721fa3;

using import "step.capnp".Step;

struct Profile { schemaVersion @0 :UInt32; clockHz @1 :UInt64; tiles @2 :List(TileProfile); }
struct TileProfile { physicalTile @0 :UInt32; samples @1 :List(CycleSample); }
struct CycleSample { step @0 :Step; startCycle @1 :UInt32; endCycle @2 :UInt32; }
