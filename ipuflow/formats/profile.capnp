# A cycle profile. The layout on the wire is ipu-stack's, but for the field `ipuflow`, which other readers ignore.
@0xbadb9c24f7721fa3;

using import "step.capnp".Step;

struct Profile { schemaVersion @0 :UInt32; clockHz @1 :UInt64; tiles @2 :List(TileProfile); ipuflow @3 :Extension; }
struct TileProfile { physicalTile @0 :UInt32; samples @1 :List(CycleSample); }
struct CycleSample { step @0 :Step; startCycle @1 :UInt32; endCycle @2 :UInt32; }

enum Origin { unknown @0; simulated @1; measured @2; }

struct Extension {
  version @0 :UInt32;  # 0 when the field is absent
  origin @1 :Origin;
  tables @2 :Data;     # a ZIP archive of Parquet files; see ipuflow/profile/record/details.py
}
