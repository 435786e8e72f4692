"""What SkyPilot 0.14.1 offers its users: names, spellings and order, found by running it."""

# --- The command line. `=` takes a value, and `=*` may be repeated. `/` joins the spellings of one flag.

TASK_FLAGS = """
    --workdir= --infra= --cloud= --region= --zone= --num-nodes= --cpus= --memory= --gpus= -t/--instance-type=
    --disk-size= --disk-tier= --network-tier= --local-disk= --use-spot/--no-use-spot --image-id= --ports=*
    --env=* --env-file= --secret=* --secret-file=
"""
GIT_FLAGS = "--git-url= --git-ref="
_TASK, _GIT, _CONFIG, _OUT, _YES = TASK_FLAGS, GIT_FLAGS, "--config=*", "-o/--output=", "-y/--yes"
_ASYNC, _ALL, _USERS, _VERBOSE = "--async/--no-async", "-a/--all", "-u/--all-users", "-v/--verbose"
_IDLE = "-i/--idle-minutes-to-autostop= --wait-for= --down"
_GRACE = "--graceful --graceful-timeout="
_FOLLOW = "--follow/--no-follow --tail="
_GPUS = f"{_CONFIG} {_ALL} --infra= --cloud= --region= --all-regions {_VERBOSE}"
_DELETE = f"{_CONFIG} {_ASYNC} {_ALL} -p/--purge {_YES}"

# For each command: arguments that it takes, and its flags.
COMMANDS = {
    "": ("", "-v/--version -c/--commit --install-shell-completion= --uninstall-shell-completion="),
    "launch": (
        "echo hello",
        f"""{_CONFIG} {_TASK} {_GIT} {_ASYNC} {_IDLE} {_YES} -c/--cluster= -n/--name= --dryrun -d/--detach-run
        -no-d -r/--retry-until-up --no-setup --fast --resize --clone/--clone-disk-from= --priority=
        -w/--workspace= --docker""",
    ),
    "exec": ("c echo hello", f"{_CONFIG} {_TASK} {_GIT} {_ASYNC} -n/--name= -d/--detach-run -c/--cluster="),
    "status": (
        "c d",
        f"""{_CONFIG} {_OUT} {_VERBOSE} {_USERS} -r/--refresh --ip --endpoints --endpoint=
        --show-managed-jobs/--no-show-managed-jobs --show-services/--no-show-services
        --show-pools/--no-show-pools""",
    ),
    "queue": ("c d", f"{_CONFIG} {_OUT} {_USERS} -s/--skip-finished"),
    "logs": (
        "c 1 2",
        f"{_CONFIG} {_FOLLOW} --status -s/--sync-down --provision -w/--worker= --hook= --autostop",
    ),
    "cancel": ("c 1 2", f"{_CONFIG} {_ALL} {_USERS} {_ASYNC} {_YES}"),
    "stop": ("c d", f"{_CONFIG} {_ALL} {_USERS} {_GRACE} {_ASYNC} {_YES}"),
    "start": ("c d", f"{_CONFIG} {_IDLE} {_ASYNC} {_ALL} {_YES} -r/--retry-until-up -f/--force"),
    "down": ("c d", f"{_DELETE} {_USERS} {_GRACE}"),
    "autostop": (
        "c d",
        f"{_CONFIG} {_ALL} {_USERS} {_ASYNC} {_YES} -i/--idle-minutes= --wait-for= --cancel --down",
    ),
    "cost-report": ("", f"{_CONFIG} {_OUT} {_ALL} --days="),
    "status-kubernetes": ("", f"{_CONFIG} {_VERBOSE}"),
    "jobs launch": (
        "echo hello",
        f"""{_CONFIG} {_TASK} {_GIT} {_ASYNC} {_YES} -n/--name= -c/--cluster= --job-recovery= --priority=
        -d/--detach-run -p/--pool= --num-jobs= --job-group= --no-job-group -w/--workspace=""",
    ),
    "jobs queue": (
        "",
        f"""{_CONFIG} {_OUT} {_ALL} {_USERS} {_VERBOSE} -l/--limit= -r/--refresh --skip-finished
        -s/--status=* --since= --after= --before= --infra=""",
    ),
    "jobs cancel": ("1 2", f"{_CONFIG} {_ALL} {_USERS} {_GRACE} {_YES} -n/--name= -p/--pool= --task="),
    "jobs logs": ("1 train", f"{_CONFIG} {_FOLLOW} -n/--name= --controller -r/--refresh -s/--sync-down"),
    "jobs dashboard": ("", _CONFIG),
    "jobs pool apply": ("pool.yaml", f"{_CONFIG} {_TASK} {_ASYNC} {_YES} -p/--pool= --workers= --mode="),
    "jobs pool status": ("p q", f"{_CONFIG} {_VERBOSE} {_ALL}"),
    "jobs pool down": ("p q", _DELETE),
    "jobs pool logs": ("p 1 2", f"{_CONFIG} {_FOLLOW} --controller -s/--sync-down"),
    "serve up": ("s.yaml", f"{_CONFIG} {_TASK} {_GIT} {_ASYNC} {_YES} -n/--service-name="),
    "serve update": ("s s.yaml", f"{_CONFIG} {_TASK} {_ASYNC} {_YES} --mode="),
    "serve status": ("s t", f"{_CONFIG} {_VERBOSE} --endpoint"),
    "serve down": ("s t", f"{_DELETE} --replica-id="),
    "serve logs": ("s 1 2", f"{_CONFIG} {_FOLLOW} --controller --load-balancer -s/--sync-down"),
    "check": ("aws gcp", f"{_CONFIG} {_OUT} {_VERBOSE} -w/--workspace="),
    "gpus list": ("H100:8", f"{_GPUS} {_OUT}"),
    "show-gpus": ("H100:8", _GPUS),
    "gpus label": ("", f"{_CONFIG} -c/--context= --cleanup --async"),
    "storage ls": ("", f"{_CONFIG} {_VERBOSE}"),
    "storage delete": ("a b", f"{_CONFIG} {_ASYNC} {_ALL} {_YES}"),
    "volumes apply": (
        "v.yaml",
        f"{_CONFIG} {_ASYNC} {_YES} -n/--name= --infra= --type= --size= --use-existing/--no-use-existing",
    ),
    "volumes ls": ("a b", f"{_CONFIG} {_OUT} {_VERBOSE} -r/--refresh"),
    "volumes delete": ("a b", _DELETE),
    "ssh up": ("", "--infra= --async -f/--file="),
    "ssh down": ("", "--infra= --async"),
    "local up": ("", f"{_CONFIG} {_ASYNC} --name= --num-nodes= --port-start= --gpus/--no-gpus"),
    "local down": ("", f"{_CONFIG} {_ASYNC} --name="),
    "api start": ("", "--deploy --host= --port= --foreground --enable-basic-auth"),
    "api stop": ("", ""),
    "api logout": ("", ""),
    "api status": ("a b", f"{_CONFIG} {_OUT} {_VERBOSE} -a/--all-status -l/--limit= -c/--cluster="),
    "api logs": ("a", f"{_CONFIG} {_FOLLOW} --server-logs -l/--log-path="),
    "api cancel": ("a b", f"{_CONFIG} {_ALL} {_USERS} {_YES}"),
    "api login": ("", f"{_CONFIG} -e/--endpoint= -t/--token/--service-account-token= --relogin --no-browser"),
    "api info": ("", f"{_CONFIG} {_OUT}"),
    "workspace use": ("w", f"{_CONFIG} --clear"),
    "workspace info": ("", f"{_CONFIG} {_OUT}"),
    "dashboard": ("", _CONFIG),
    "debug-dump": (
        "",
        "-r/--request-ids=* -c/--cluster-names=* -j/--job-ids=* --recent-minutes= --output= --async",
    ),
}
OTHER_SPELLINGS = {"volume": "volumes", "ui": "dashboard"}
CHOICES = {
    "--output": ("table", "json"),
    "--wait-for": ("jobs_and_ssh", "jobs", "none"),
    "--mode": ("rolling", "blue_green"),
    "--hook": ("stop", "preemption", "down"),
    "--job-recovery": ("EAGER_NEXT_REGION", "FAILOVER", "none"),
    "--type": ("k8s-pvc", "k8s-hostpath", "runpod-network-volume"),
    "--install-shell-completion": ("bash", "zsh", "fish", "auto"),
}
EXIT_CODES = {"SUCCEEDED": 0, "FAILED": 100, "NOT_FINISHED": 101, "NOT_FOUND": 102, "CANCELLED": 103}

# --- Files. Each key has values in its spellings, as YAML, and none of them is the default.
# `*` in a path stands for a path on the node.

_DISK = {"disk_size": "100", "disk_tier": "high", "storage_type": "network", "attach_mode": "read_only"}
_DELAYS = {"upscale_delay_seconds": "7", "downscale_delay_seconds": "7"}
TASK_KEYS = {
    "": {
        "name": "train",
        "workdir": ". | {url: 'https://example.com/a.git', ref: main}",
        "num_nodes": "2",
        "setup": "make",
        "run": "make test",
        "envs": "{A: b} | {A: true}",
        "secrets": "{A: b} | ['secrets:TOKEN']",
        "managed_secrets": "[TOKEN] | [{TOKEN: {mount_path: ~/token}}]",
        "file_mounts": "{/data: ./data} | {/data: 's3://bucket'}",
        "volumes": "{/data: name}",
        "config": "{docker: {run_options: [--init]}} | {hooks: [{run: x, events: [stop], timeout: 5}]}",
        "event_callback": "echo",
        "api_server_access": "true",
        "inputs": "{'s3://bucket': 5}",
        "outputs": "{'s3://bucket': 5}",
        "volume_mounts": "[]",
        "file_mounts_mapping": "{}",
        "_metadata": "{}",
    },
    "resources": {
        "infra": "AWS | aws/us-east-1/us-east-1a | '*/us-east-1' | k8s/c | kubernetes/c | ssh/p | slurm/c",
        "cloud": "gcp",
        "region": "us-east-1",
        "zone": "us-east-1a",
        "accelerators": """h100 | H100:8 | {H100: 8} | T4:0.5 | [H100:8, A100:8] | {H100:8, A100:8} | 80GB
            | 80GB+ | 80GB+:4 | nvidia:80GB | nvidia:80GB+:4 | tpu-v4-8""",
        "gpus": "H100",
        "cpus": "4 | 4+",
        "memory": "16 | 16+ | 16GB | 16GB+ | 4x | 512MB | 1TB | 16Gi",
        "instance_type": "m6i.large",
        "use_spot": "true",
        "max_hourly_cost": "2.5",
        "disk_size": "100 | 1TB",
        "disk_tier": "low | medium | high | ultra | best",
        "network_tier": "standard | best",
        "local_disk": "nvme:1000+ | ssd:500 | nvme | 500+",
        "ephemeral_storage": "50 | 50GB",
        "ports": "8080 | 8000-8010 | [80, 8000-8010]",
        "image_id": "ami-1 | docker:ubuntu | skypilot:gpu-ubuntu-2004 | {us-east-1: ami-1}",
        "labels": "{a: b}",
        "autostop": "true | 10 | 10m | 2h | 1d | 1w",
        "job_recovery": "FAILOVER | EAGER_NEXT_REGION",
        "priority": "-1000 | 1000",
        "priority_class": "high",
        "volumes": "[{name: a, path: /a, disk_size: 9, disk_tier: low, auto_delete: true}]",
        "any_of": "[{cpus: 2}, {cpus: 4}]",
        "ordered": "[{cpus: 2}, {cpus: 4}]",
    },
    "resources.accelerator_args": {
        "runtime_version": "tpu-vm-base",
        "tpu_name": "mine",
        "tpu_vm": "false",
        "gcp_queued_resource": "true",
    },
    "resources.autostop": {
        "idle_minutes": "5",
        "down": "true",
        "wait_for": "jobs | none",
        "hook": "sync",
        "hook_timeout": "5",
    },
    "resources.job_recovery": {
        "strategy": "FAILOVER",
        "max_restarts_on_errors": "3",
        "recover_on_exit_codes": "3 | [3, 4]",
    },
    "file_mounts.*": {
        "name": "other",
        "source": """./a | [./a, ./b] | s3://b | gs://b | r2://b | cos://us-east/b | oci://b | nebius://b | cw://b
            | vastdata://b | hf://a/b | https://a.blob.core.windows.net/b""",
        "store": "S3 | gcs | azure | r2 | ibm | oci | nebius | coreweave | vastdata | hf | volume",
        "mode": "COPY | MOUNT",
        "persistent": "false",
        "type": "MODEL_CHECKPOINT_RO | MODEL_CHECKPOINT_RW | DATASET_RO | DATASET_RW",
    },
    "file_mounts.*.config": _DISK,
    "file_mounts.*.config.mount": {"read_only": "true", "hf_mount_args": "[--x]"},
    "file_mounts.*.config.mount_cached": {
        "transfers": "9",
        "vfs_read_chunk_streams": "9",
        **dict.fromkeys(("buffer_size", "vfs_cache_max_size", "vfs_read_ahead", "vfs_read_chunk_size"), "9M"),
        **dict.fromkeys(("vfs_cache_max_age", "vfs_write_back"), "9s"),
        "read_only": "true",
    },
    "volumes": {"*": "name | {name: a, sub_path: b} | {size: 10GB} | {host_path: /scratch}"},
    "service": {
        "readiness_probe": "/health",
        "replicas": "2",
        "ports": "81",
        "load_balancing_policy": "round_robin | instance_aware_least_load",
        "tls": "{keyfile: a, certfile: b}",
    },
    "service.load_balancer": {"stream_timeout_seconds": "7"},
    "service.readiness_probe": {
        "path": "/health",
        "initial_delay_seconds": "7",
        "timeout_seconds": "7",
        "endpoint_probe_interval_seconds": "7",
        "consecutive_failure_threshold_timeout": "7",
        "post_data": "'{}' | {a: b}",
        "headers": "{a: b}",
    },
    "service.replica_policy": {
        "min_replicas": "0",
        "max_replicas": "5",
        "target_qps_per_replica": "7 | {A100: 7, 'H100:8': 9}",
        **_DELAYS,
        "num_overprovision": "1",
        "base_ondemand_fallback_replicas": "1",
        "dynamic_ondemand_fallback": "true",
        "spot_placer": "dynamic_fallback",
    },
    "pool": {
        "workers": "2",
        "min_workers": "0",
        "max_workers": "5",
        "queue_length_threshold": "3",
        **_DELAYS,
    },
}
HEADER_KEYS = {
    "name": "other",
    "execution": "serial",
    "primary_tasks": "[a]",
    "termination_delay": "30 | 30s | 5m | {b: 5s, default: 9s}",
    "inter_connection": "false",
}
VOLUME_KEYS = {
    "name": "other",
    "type": "k8s-hostpath | runpod-network-volume",
    "infra": "k8s/c",
    "size": "5 | 5Gi",
    "use_existing": "true",
    "labels": "{a: b}",
    "config": """{storage_class_name: a} | {namespace: a} | {host_path: /a} | {cleanup_on_deletion: true}
        | {access_mode: ReadWriteOnce} | {access_mode: ReadWriteOncePod} | {access_mode: ReadWriteMany}
        | {access_mode: ReadOnlyMany}""",
}

_CONTROLLER = """
    bucket force_disable_cloud_bucket controller.resources controller.autostop controller.high_availability
    controller.consolidation_mode controller.controller_logs_gc_retention_hours
    controller.task_logs_gc_retention_hours
"""
_VM = "use_internal_ips ssh_proxy_command labels capabilities"
_RESERVATIONS = "prioritize_reservations specific_reservations"
_POD = "pod_config+ custom_metadata+ provision_timeout+ context_configs max_inline_command_length"
# By section. A task's `config` may set those with a `+` too.
CONFIG_KEYS = {
    "": "allowed_clouds active_workspace+ workspace db admin_policy workspaces daemons plugins",
    "api_server": """endpoint service_account_token requests_retention_hours logs_retention_hours
        cluster_event_retention_hours cluster_debug_event_retention_hours
        cluster_terminal_event_retention_hours launch_attempt_retention_hours daemon_log_max_bytes""",
    "jobs": f"{_CONTROLLER} status_check.min_elapsed_seconds status_check.min_retries",
    "serve": _CONTROLLER,
    "provision": "ssh_timeout install_conda",
    "docker": "run_options+",
    "nvidia_gpus": "disable_ecc+",
    "aws": f"""{_VM} {_RESERVATIONS} vpc_name vpc_names subnet_names security_group_name ssh_user use_ssm
        disk_encrypted enforce_tags post_provision_runcmd remote_identity""",
    "gcp": f"""{_VM} {_RESERVATIONS} vpc_name+ subnet_names+ managed_instance_group+ enable_gvnic+
        enable_gpu_direct+ placement_policy+ force_enable_external_ips remote_identity""",
    "azure": f"{_VM} vpc_name+ remote_identity+ storage_account resource_group_vm",
    "kubernetes": f"""{_POD} kueue+ quota+ dws+ remote_identity+ enable_docker+ set_pod_resource_limits+
        allowed_contexts allowed_nodes namespace networking ports autoscaler rdma high_availability pricing
        auto_mounts apt_mirrors post_provision_runcmd""",
    "ssh": f"{_POD} allowed_node_pools remote_identity",
    "slurm": """sbatch_options+ quota+ cpu_partition+ allowed_clusters cluster_configs gpu_partition_map
        container_mounts provision_timeout submit_as_user username_map pricing prometheus remote_identity""",
    "nebius": """tenant_id domain region_configs security_group_name use_internal_ips use_static_ip_address
        ssh_proxy_command disk_encrypted use_personal_pricing remote_identity""",
    "oci": "region_configs remote_identity",
    "vast": "datacenter_only+ create_instance_kwargs+ remote_identity",
    **dict.fromkeys(("runpod", "scp", "vsphere", "lambda", "do"), "remote_identity"),
    "workspace_config": "read_access",
    "rbac": "default_role roles restrict_config_to_admins",
    "logs": "store gcp aws",
    "data": "mount_cached",
    "dashboard": "external_links",
    "metrics": "prometheus",
}

CONFIG_CHOICES = {
    "kubernetes.networking": "portforward nodeport",
    "kubernetes.ports": "loadbalancer ingress podip",
    "kubernetes.autoscaler": "gke karpenter coreweave nebius generic",
    "workspace_config.read_access": "allowed_users all",
    "rbac.default_role": "admin user viewer",
    "logs.store": "gcp aws",
    "gcp.remote_identity": "LOCAL_CREDENTIALS SERVICE_ACCOUNT NO_UPLOAD",
    **{
        f"{cloud}.remote_identity": "LOCAL_CREDENTIALS SERVICE_ACCOUNT NO_UPLOAD a-name"
        for cloud in ("aws", "azure", "kubernetes")
    },
}

# --- Variables, after `SKYPILOT_`.

_ALWAYS = "NUM_NODES TASK_ID CLUSTER_INFO USER"
_OF_JOBS = "MANAGED_JOB_ID TASK_IDS JOB_RANK NUM_JOBS API_SERVER_ENDPOINT SERVICE_ACCOUNT_TOKEN"
SET_IN_SETUP = f"{_ALWAYS} SETUP_NODE_RANK SETUP_NODE_IPS SETUP_NUM_GPUS_PER_NODE"
SET_IN_RUN = f"{_ALWAYS} NODE_RANK NODE_IPS NUM_GPUS_PER_NODE INTERNAL_JOB_ID"
SET_IN_A_GROUP = f"{SET_IN_RUN} {_OF_JOBS} JOBGROUP_NAME ROOT_JOB_ID"
# tests/e2e/test_services.py has SKYPILOT_SERVE_REPLICA_ID, since a service takes a gateway.
READ = """
    SKYPILOT_API_SERVER_ENDPOINT SKYPILOT_API_SERVER_LOCAL_PORT SKYPILOT_SERVICE_ACCOUNT_TOKEN SKYPILOT_DEBUG
    SKYPILOT_DISABLE_USAGE_COLLECTION SKYPILOT_DISABLE_LOCAL_API_SERVER SKYPILOT_DB_CONNECTION_URI
    SKY_RUNTIME_DIR SKYPILOT_GLOBAL_CONFIG SKYPILOT_PROJECT_CONFIG SKYPILOT_CONFIG
"""

STATUSES = {
    "ClusterStatus": "PENDING INIT UP AUTOSTOPPING STOPPED",
    "JobStatus": "INIT PENDING SETTING_UP RUNNING SUCCEEDED! FAILED! FAILED_SETUP! FAILED_DRIVER! CANCELLED!",
    "ManagedJobStatus": """PENDING SUBMITTED STARTING RUNNING WINDING_DOWN RECOVERING CANCELLING SUCCEEDED!
        CANCELLED! FAILED! FAILED_SETUP! FAILED_PRECHECKS! FAILED_NO_RESOURCE! FAILED_CONTROLLER!""",
    "serve.ServiceStatus": """CONTROLLER_INIT REPLICA_INIT READY NO_REPLICA SHUTTING_DOWN CONTROLLER_FAILED
        FAILED FAILED_CLEANUP""",
    "serve.ReplicaStatus": """PENDING PROVISIONING STARTING READY NOT_READY SHUTTING_DOWN PREEMPTED FAILED
        FAILED_INITIAL_DELAY FAILED_PROBING FAILED_PROVISION FAILED_CLEANUP UNKNOWN""",
    "RequestStatus": "PENDING WAITING RUNNING SUCCEEDED FAILED CANCELLED",
    "volumes.VolumeStatus": "READY IN_USE NOT_READY",
}  # `!` marks those for which `is_terminal` is true

# --- The SDK. Parameters are in order, and by keyword only after `*`. Those that only SkyPilot's own code
# passes are left out.

_SCOPE = "refresh skip_finished all_users job_ids"
CALLS = {
    "launch": """task cluster_name retry_until_up idle_minutes_to_autostop wait_for dryrun down backend
        optimize_target no_setup clone_disk_from fast resize""",
    "exec": "task cluster_name dryrun down backend",
    "optimize": "dag minimize",
    "status": "cluster_names refresh all_users",
    "start": "cluster_name idle_minutes_to_autostop wait_for retry_until_up down force",
    "stop": "cluster_name purge graceful graceful_timeout",
    "down": "cluster_name purge graceful graceful_timeout",
    "autostop": "cluster_name idle_minutes wait_for down hook hook_timeout",
    "endpoints": "cluster port",
    "cost_report": "days",
    "queue": "cluster_name skip_finished all_users",
    "job_status": "cluster_name job_ids",
    "cancel": "cluster_name all all_users job_ids",
    "tail_logs": "cluster_name job_id follow tail output_stream * preload_content",
    "download_logs": "cluster_name job_ids",
    "get": "request_id",
    "stream_and_get": "request_id log_path tail follow output_stream",
    "api_status": "request_ids all_status limit fields cluster_name",
    "api_cancel": "request_ids all_users silent",
    "api_info": "",
    "api_login": "endpoint relogin service_account_token no_browser",
    "api_start": "* deploy host foreground metrics metrics_port enable_basic_auth port",
    "api_stop": "",
    "api_server_logs": "follow tail",
    "storage_ls": "",
    "storage_delete": "name",
    "list_accelerators": """gpus_only name_filter region_filter quantity_filter clouds case_sensitive
        all_regions require_price""",
    "reload_config": "",
    "set_preferred_workspace": "preferred",
    "get_user_workspace": "requested",
    "create_debug_dump": "request_ids cluster_names managed_job_ids recent_minutes",
    "download_debug_dump": "dump_filename local_path",
    "jobs.launch": "task name pool num_jobs job_group",
    "jobs.queue": f"{_SCOPE} version",
    "jobs.queue_v2": f"""{_SCOPE} limit fields sort_by sort_order statuses submitted_after submitted_before
        infra_match name_match""",
    "jobs.cancel": "name job_ids all all_users pool graceful graceful_timeout task",
    "jobs.wait": "name job_id timeout poll_interval task",
    "jobs.tail_logs": """name job_id follow controller refresh tail tail_offset output_stream task
        * preload_content""",
    "jobs.download_logs": "name job_id refresh controller local_dir",
    "jobs.dashboard": "",
    "jobs.pool_apply": "task pool_name mode workers",
    "jobs.pool_status": "pool_names",
    "jobs.pool_down": "pool_names all purge",
    "jobs.pool_tail_logs": "pool_name target worker_id follow output_stream tail",
    "jobs.pool_sync_down_logs": "pool_name local_dir * targets worker_ids tail",
    "serve.up": "task service_name",
    "serve.update": "task service_name mode",
    "serve.down": "service_names all purge",
    "serve.status": "service_names",
    "serve.terminate_replica": "service_name replica_id purge",
    "serve.tail_logs": "service_name target replica_id follow output_stream tail",
    "serve.sync_down_logs": "service_name local_dir * targets replica_ids tail",
    "volumes.apply": "volume",
    "volumes.ls": "refresh names",
    "volumes.delete": "names purge",
    "volumes.Volume": "name type infra size labels use_existing config",
    "Task": """name * setup run envs secrets workdir num_nodes file_mounts storage_mounts volumes resources
        docker_image event_callback blocked_resources api_server_access""",
    "Resources": """cloud instance_type cpus memory accelerators accelerator_args infra use_spot job_recovery
        region zone image_id disk_size disk_tier network_tier local_disk max_hourly_cost ports labels autostop
        hooks priority priority_class volumes""",
    "Storage": """name source stores persistent mode sync_on_reconstruction
        * mount_cached_config file_mount_type mount_config""",
    "Optimizer.optimize": "dag minimize blocked_resources quiet",
    "UserRequest": "task skypilot_config request_name request_options at_client_side user",
    "MutatedUserRequest": "task skypilot_config",
}
NAMES = {
    "": """__version__ batch backends CLOUD_REGISTRY AdminPolicy AWS Azure Cudo Fluidstack GCP Hyperbolic IBM
        K8s Kubernetes Lambda Mithril Nebius OCI Paperspace PrimeIntellect RunPod SCP SSH Seeweb Shadeform
        Slurm Vast Verda Vsphere Yotta""",
    "Task()": """from_yaml from_yaml_config from_yaml_str to_yaml_config set_resources set_resources_override
        set_file_mounts update_file_mounts set_storage_mounts update_storage_mounts set_volumes update_volumes
        update_envs update_secrets update_workdir set_service set_time_estimator set_inputs set_outputs
        name run setup envs secrets workdir num_nodes resources file_mounts storage_mounts best_resources""",
    "Resources()": """copy from_yaml_config to_yaml_config get_cost cloud region zone infra instance_type
        accelerators cpus memory use_spot disk_size ports image_id labels job_recovery autostop_config""",
    "Dag()": "add add_edge remove is_chain is_job_group set_execution get_graph tasks name",
    "Storage()": "add_store delete from_yaml_config to_yaml_config",
    "Config()": "get_nested set_nested pop_nested",
    "OptimizeTarget": "COST TIME",
    "DagExecution": "SERIAL PARALLEL",
    "StorageMode": "MOUNT COPY MOUNT_CACHED",
    "StoreType": "S3 GCS AZURE R2 IBM OCI NEBIUS COREWEAVE VASTDATA HF VOLUME",
    "FileMountType": "MODEL_CHECKPOINT_RO MODEL_CHECKPOINT_RW DATASET_RO DATASET_RW",
    "StatusRefreshMode": "NONE AUTO FORCE",
    "AdminPolicyRequestName": """VALIDATE OPTIMIZE CLUSTER_LAUNCH CLUSTER_EXEC JOBS_LAUNCH JOBS_POOL_APPLY
        JOBS_LAUNCH_CONTROLLER JOBS_LAUNCH_CLUSTER SERVE_UP SERVE_UPDATE SERVE_LAUNCH_CONTROLLER
        SERVE_LAUNCH_REPLICA""",
    "serve.UpdateMode": "ROLLING BLUE_GREEN",
    "serve.ServiceComponent": "CONTROLLER LOAD_BALANCER REPLICA",
}
# The keys of each call's records.
RECORDS = {
    "status": """name launched_at handle last_use status autostop to_down owner metadata cluster_hash
        cluster_ever_up status_updated_at user_hash user_name config_hash workspace last_creation_yaml
        last_creation_command is_managed last_event init_kind init_status_reason resources_str
        resources_str_full credentials nodes cloud region cpus memory accelerators labels
        cluster_name_on_cloud node_names priority priority_class links""",
    "queue": """job_id job_name username user_hash submitted_at start_at end_at resources status log_path
        metadata links""",
    "jobs.queue": """task_job_id job_id task_id job_name task_name job_duration workspace status
        schedule_state resources cluster_resources cluster_resources_full cloud region zone infra
        recovery_count details failure_reason user_name user_hash submitted_at start_at end_at user_yaml
        entrypoint metadata controller_pid controller_pid_started_at dag_yaml_path env_file_path
        last_recovered_at run_timestamp priority priority_class original_user_yaml_path pool pool_hash
        current_cluster_name cluster_name_on_cloud job_id_on_pool_cluster accelerators labels links node_names
        execution is_job_group is_primary_in_job_group root_job_id parent_job_id parent_task_id
        dynamic_task_index is_batch batch_total_batches batch_completed_batches internal_external_ips
        internal_services""",
    "storage_ls": "name launched_at store last_use status",
    "volumes.ls": """name type launched_at cloud region zone size config name_on_cloud user_hash user_name
        workspace last_attached_at last_use status usedby_pods usedby_clusters is_ephemeral
        usedby_fetch_failed error_message error_may_resolve creation_yaml resize_status resize_target_size
        resize_message""",
}
# By the class that each derives from.
EXCEPTIONS = {
    "Exception": """CachedClusterUnavailable ClientError CloudError CloudUserIdentityError ClusterNotUpError
        ClusterOwnerIdentityMismatchError ClusterSetUpError ClusterStatusFetchingError
        ConcurrentWorkerExhaustedError ExecutionPoolFullError ExecutionRetryableError FetchClusterInfoError
        GitError InconsistentHighAvailabilityError InvalidCloudConfigs InvalidCloudCredentials
        InvalidClusterNameError InvalidRecipeNameError InvalidWorkspaceNameError KubernetesValidationError
        ManagedJobReachedMaxRetriesError ManagedJobStatusError ManagedJobUserCancelledError NetworkError
        NoCloudAccessError NoClusterLaunchedError NotSupportedError PermissionDeniedError
        PoolDoesNotExistError PortDoesNotExistError ProvisionPrechecksError ProvisionUnsupportedError
        RecipeAlreadyExistsError RequestAlreadyExistsError RequestCancelled RequestInterruptedError
        ResourcesMismatchError ResourcesUnavailableError RestfulPolicyError ServeUserTerminatedError
        ServerTemporarilyUnavailableError SkyPilotExcludeArgsBaseException SkyletInternalError
        SkyletMethodNotImplementedError SkyletUnavailableError StorageError UserRequestRejectedByPolicy
        VolumeNotFoundError VolumeNotReadyError VolumeTopologyConflictError""",
    "ValueError": "ClusterDoesNotExist InvalidSkyPilotConfigError StorageSpecError",
    "RuntimeError": """APINotSupportedError APIVersionMismatchError ApiServerAuthenticationError
        ApiServerConnectionError""",
    "CommandFailureException": "CommandError",
    "ExecutionRetryableError": "ExecutionPausedError",
    "PermissionDeniedError": "NoWorkspaceAccessError",
    "ResourcesUnavailableError": "KubeAPIUnreachableError",
    "SkyPilotExcludeArgsBaseException": "AWSAzFetchingError CommandFailureException WorkspaceAmbiguousError",
    "StorageBucketGetError": "StorageExternalDeletionError",
    "StorageError": "StorageBucketDeleteError StorageInitError StorageUploadError",
    "StorageExternalDeletionError": "NonExistentStorageAccountError",
    "StorageInitError": "StorageBucketCreateError StorageBucketGetError",
    "StorageSpecError": "StorageModeError StorageNameError StorageSourceError",
}
