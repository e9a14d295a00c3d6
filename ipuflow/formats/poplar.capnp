# The parts of the SDK's files that conversion needs. These layouts come from third parties, and the names are ours.
@0xccd20560625ac450;

struct BlobHeader { version @0 :Text; type @1 :UInt16; size @2 :UInt64; }  # of a POPEF blob; type 0 is an executable
struct Executable { name @0 :Text; uncompressedSize @1 :UInt64; }          # the size is all ones if it is not compressed

struct Codelets { targets @0 :List(Target); }                              # a .gp file
struct Target { name @0 :Text; arch @1 :Text; vertices @2 :AnyPointer; objects @3 :List(Data); }
