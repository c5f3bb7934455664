//! Generates the gRPC service. Apache's crate has only the messages and a client.

use tonic_build::manual::{Builder, Method, MethodBuilder, Service};

/// Messages stay bytes, since a plan may only be decoded on a large stack.
fn method(name: &str, route: &str) -> MethodBuilder {
    let method = Method::builder().name(name).route_name(route);
    let method = method.input_type("::bytes::Bytes").output_type("::bytes::Bytes");
    method.codec_path("crate::wire::Undecoded")
}

fn main() {
    let methods = [
        method("execute_plan", "ExecutePlan").server_streaming(),
        method("reattach_execute", "ReattachExecute").server_streaming(),
        method("release_execute", "ReleaseExecute"),
        method("analyze_plan", "AnalyzePlan"),
        method("config", "Config"),
        method("add_artifacts", "AddArtifacts").client_streaming(),
        method("artifact_status", "ArtifactStatus"),
        method("interrupt", "Interrupt"),
        method("release_session", "ReleaseSession"),
        method("fetch_error_details", "FetchErrorDetails"),
        method("clone_session", "CloneSession"),
        method("get_status", "GetStatus"),
    ];
    let service = Service::builder().package("spark.connect").name("SparkConnectService");
    let service = methods.into_iter().fold(service, |all, it| all.method(it.build()));
    Builder::new().build_client(false).compile(&[service.build()]);
    println!("cargo:rerun-if-changed=build.rs");
}
