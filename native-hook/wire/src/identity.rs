//! The variables that say who a process is. The hook reports these, and no others.

/// The environment variables of launchers, schedulers and Kubernetes. `monitor_core::identity` says
/// what each is taken for.
pub const VARIABLES: &[&str] = &[
    "MONITOR_JOB",
    "RANK",
    "WORLD_SIZE",
    "LOCAL_RANK",
    "LOCAL_WORLD_SIZE",
    "NODE_RANK",
    "GROUP_RANK",
    "TORCHELASTIC_RUN_ID",
    "RAY_JOB_ID",
    "RAY_RAYLET_PID",
    "OMPI_COMM_WORLD_RANK",
    "OMPI_COMM_WORLD_SIZE",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_SIZE",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "PMIX_RANK",
    "PMIX_NAMESPACE",
    "PMI_RANK",
    "PMI_SIZE",
    "MPI_LOCALRANKID",
    "PALS_RANKID",
    "PALS_LOCAL_RANKID",
    "SLURM_JOB_ID",
    "SLURM_PROCID",
    "SLURM_LOCALID",
    "SLURM_NTASKS",
    "SLURM_STEP_NUM_TASKS",
    "PBS_JOBID",
    "LSB_JOBID",
    "KUBERNETES_SERVICE_HOST",
    "POD_NAME",
    "HOSTNAME",
];

/// The rest of a longer value is cut off.
pub const MAX_VALUE_BYTES: usize = 256;
