//! Compiles the C++ side of the bridges. `build_support/native.py` sets the environment and links.

fn main() {
    // A target directory can serve several checkouts, whose timestamps say nothing of each other.
    println!("cargo::rerun-if-env-changed=BLOCKMAP_CHECKOUT");
    #[cfg(feature = "torch")]
    compile_bridges();
}

#[cfg(feature = "torch")]
fn compile_bridges() {
    const BRIDGES: [&str; 3] = ["src/device/ffi.rs", "src/script/ffi.rs", "src/bridge/ffi.rs"];

    let torch = std::env::var("LIBTORCH").expect("LIBTORCH must name the folder of a libtorch");
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    for path in BRIDGES.into_iter().chain(["cpp", "include"]) {
        println!("cargo::rerun-if-changed={path}");
    }

    let files = std::fs::read_dir("cpp").and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let mut sources: Vec<_> = files.expect("cannot list cpp").iter().map(|f| f.path()).collect();
    sources.retain(|path| path.extension().is_some_and(|extension| extension == "cpp"));
    sources.sort();

    cxx_build::CFG.include_prefix = "generated";
    cxx_build::bridges(BRIDGES)
        .files(sources)
        .includes(["cpp", "include"])
        .define("BLOCKMAP_VERSION", concat!('"', env!("CARGO_PKG_VERSION"), '"'))
        .flags(["-fvisibility=hidden", "-fvisibility-inlines-hidden"])
        .flags(["-isystem", &format!("{torch}/include")])
        .flags(["-fopenmp", "-fno-semantic-interposition", "-fno-plt", "-DNDEBUG"])
        .std("c++20")
        .opt_level(3)
        .debug(false)
        .compile("blockmap_cpp");
}
