//! Binds the installed header, and links the installed library.

fn main() {
    let railio = pkg_config::probe_library("railio_c").expect("railio is not installed");
    let includes = railio.include_paths.iter();
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
    bindgen::builder()
        .header_contents("bindings.h", "#include <railio/railio_c.h>")
        .clang_args(includes.map(|path| format!("-I{}", path.display())))
        .allowlist_function("railio_.*")
        .allowlist_var("RAILIO_.*")
        .size_t_is_usize(true)
        .layout_tests(false)
        .generate()
        .expect("railio_c.h cannot be read")
        .write_to_file(out.join("railio.rs"))
        .unwrap();
}
