//! The commands that look at a cluster.

use jobtile::internal::{
    Bundle, Doctor, DoctorOptions, SUBMITTED_VARIABLE, named_clusters, restart_with,
};
use jobtile::{ClusterFormat, Store};

use crate::args::{ClusterArgs, DoctorArgs, ReportFormat};
use crate::exit::{ExitCode, REFUSED};
use crate::output::{page, print, tell};

/// `jobtile doctor`.
pub fn doctor(args: &DoctorArgs) -> ExitCode {
    if args.full {
        restart_with(SUBMITTED_VARIABLE)?;
    }
    let bundle = args.bundle.as_deref().map(Bundle::create).transpose()?;
    let cluster = match args.site.find() {
        Ok(cluster) => cluster,
        Err(error) => {
            if let Some(bundle) = bundle {
                bundle.write_failure(&error)?;
            }
            return Err(error.into());
        }
    };
    let options = DoctorOptions {
        wait: &args.wait,
        is_full: args.full,
    };
    let doctor = Doctor::examine(&cluster, &options, bundle, &tell)?;
    match args.format {
        ReportFormat::Text => print(&doctor.to_string())?,
        ReportFormat::Json => print(&doctor.json())?,
    }
    Ok(if doctor.passed() { 0 } else { REFUSED })
}

/// `jobtile cluster`.
pub fn cluster(args: &ClusterArgs) -> ExitCode {
    if args.list {
        return list_clusters();
    }
    let mut cluster = args.site.find()?;
    if args.capture {
        cluster = cluster.captured(&Store::open()?, &tell)?;
    }
    let text = cluster.render(args.format);
    if args.format == ClusterFormat::Text {
        page(&text)?;
    } else {
        print(&text)?;
    }
    Ok(0)
}

fn list_clusters() -> ExitCode {
    let mut text = String::new();
    for (name, path) in named_clusters() {
        text += &format!("{name}\t{}\n", path.display());
    }
    print(&text)?;
    Ok(0)
}
