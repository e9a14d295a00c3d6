#include "kernel.inc"

// launch_workers(): start the workers, which exit at once. The proven exchanges all follow this.
WORKER_KERNEL launch_workers, 0
    exitz $mzero
END launch_workers

// count_up(passes): a loop of one bundle on each worker.
WORKER_KERNEL count_up, 1
    REPEAT $m2, 1f
    { add $m0, $m0, 1 ; fnop }
1:  exitz $mzero
END count_up
