//! The names of HTCondor's submit commands. Any other name is a macro, so only one that is near to these is suspect.

use jobtile_core::diagnostic::nearest;

/// The commands of HTCondor 25, apart from those that [`FAMILIES`] covers.
const COMMANDS: &str = "accounting_group accounting_group_user allow_arguments_v1 allow_environment_v1 \
    allowed_execute_duration allowed_job_duration append_files arguments arguments2 \
    batch_extra_submit_args batch_id batch_name batch_project batch_queue batch_runtime \
    buffer_block_size buffer_files buffer_size checkpoint_destination checkpoint_exit_code \
    compress_files concurrency_limits concurrency_limits_expr container_image container_is_common \
    container_service_names container_target_dir core_size cron_day_of_month cron_day_of_week \
    cron_hour cron_minute cron_month cron_prep_time cron_window cuda_version dagman_job_id dagman_log \
    deferral_prep_time deferral_time deferral_window delegate_job_gsi_credentials_lifetime description \
    disk_usage docker_image docker_network_type docker_override_entrypoint docker_pull_policy \
    docker_send_credentials dont_encrypt_input_files dont_encrypt_output_files email_attributes \
    encrypt_execute_directory encrypt_input_files encrypt_output_files env environment environment2 \
    erase_output_and_error_on_restart error executable exit_requirements fetch_files file_remaps \
    getenv gpus_maximum_capability gpus_minimum_capability gpus_minimum_memory gpus_minimum_runtime \
    grid_resource hold hold_kill_sig image_size initial_dir initialdir input interactive_args \
    interactive_executable jar_files java_vm_args java_vm_arguments java_vm_arguments2 \
    job_ad_information_attrs job_iwd job_lease_duration job_machine_attrs \
    job_machine_attrs_history_length job_max_vacate_time jobset keep_claim_idle kill_sig \
    kill_sig_timeout leave_in_queue load_profile local_files log log_xml machine_count manifest \
    manifest_dir match_list_length materialize_max_idle max_idle max_job_retirement_time \
    max_materialize max_retries max_transfer_input_mb max_transfer_output_mb memory_usage \
    mount_under_scratch next_job_start_delay nice_user node_count noop_job noop_job_exit_code \
    noop_job_exit_signal notification notify_user on_evict_checks on_exit_hold on_exit_hold_reason \
    on_exit_hold_subcode on_exit_remove output output_destination output_directory \
    parallel_script_shadow parallel_script_starter periodic_hold periodic_hold_reason \
    periodic_hold_subcode periodic_release periodic_remove periodic_vacate preferences \
    preserve_relative_paths primary_unix_group prio priority project_name public_input_files rank \
    remove_kill_sig rendezvousdir request_cpus request_disk request_gpus request_memory require_gpus \
    requirements retry_request_disk retry_request_memory retry_request_memory_increase \
    retry_request_memory_max retry_until run_as_owner scitokens_file send_credential shell \
    should_transfer_files skip_filechecks skip_if_dataflow stack_size starter_debug starter_log stderr \
    stdin stdout stream_error stream_input stream_output submit_event_notes submit_event_notes_attrs \
    submit_event_user_notes success_exit_code suspend_job_at_exec transfer_checkpoint_files \
    transfer_common_input transfer_container transfer_error transfer_executable transfer_input \
    transfer_input_files transfer_output transfer_output_files transfer_output_remaps transfer_plugins \
    ulog_execute_attrs universe use_oauth_services use_scitoken use_scitokens use_x509userproxy \
    want_ads want_graceful_removal want_io_proxy want_job_networking wantnametag \
    when_to_transfer_output x509userproxy";

/// Every name with one of these beginnings is a command, or an attribute that is added to the job's ad.
const FAMILIES: &str = "+ my. request_ require_ ec2_ gce_ azure_ arc_ aws_ s3_ gs_ vm_ xen_ cloud_label_ tool_daemon_ \
    transform_body_ remote_";

/// The attributes of a job's ad that may stand for a command, where they are not its name without the underscores.
const ATTRIBUTES: &str = "jobbatchname jobprio jobuniverse userlog iwd cmd args leavejobinqueue acctgroup \
    acctgroupuser jobmaxretries";

fn without_underscores(name: &str) -> String {
    name.replace('_', "")
}

/// Whether a name, in lower case, is that of a command. HTCondor takes `PeriodicRelease` for `periodic_release`.
pub fn is_known(name: &str) -> bool {
    let is_listed = COMMANDS
        .split_whitespace()
        .any(|known| known == name || without_underscores(known) == name);
    if is_listed || ATTRIBUTES.split_whitespace().any(|known| known == name) {
        return true;
    }
    // A site may define any resource, but `request_cpu` is a slip.
    let mut families = FAMILIES.split_whitespace();
    families.any(|start| name.starts_with(start)) && !is_slip_for_request(name)
}

fn is_slip_for_request(name: &str) -> bool {
    let requests = ["cpus", "gpus", "memory", "disk"];
    name.strip_prefix("request_")
        .is_some_and(|resource| resource == "mem" || nearest(resource, requests).is_some())
}

/// Returns the command that a name is most likely a misspelling of.
pub fn similar(name: &str) -> Option<&'static str> {
    nearest(name, COMMANDS.split_whitespace())
}
