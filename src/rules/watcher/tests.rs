//! Which files count, and which changes are noticed.

use std::fs;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::os::unix::fs::symlink;
use std::path::Path;

use tempfile::tempdir;

use super::*;

fn write(folder: &Path, name: &str, domain: &str) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, format!("domain: {domain}\n")).unwrap();
}

fn watch(paths: &[&Path], lenient: bool) -> Watcher {
    Watcher::new(RuleFiles { paths: paths.iter().map(Into::into).collect(), lenient, ..RuleFiles::default() })
}

fn domains(loaded: Result<RuleSet, Problems>) -> String {
    loaded.unwrap().domains().iter().map(|domain| &*domain.name).collect::<Vec<_>>().join(" ")
}

/// A change applies on the second poll, and only once.
#[track_caller]
fn next_load(watcher: &mut Watcher) -> Result<RuleSet, Problems> {
    assert!(watcher.poll().is_none());
    let loaded = watcher.poll().unwrap();
    assert!(watcher.poll().is_none() && watcher.poll().is_none());
    loaded
}

#[test]
fn a_folder_means_its_visible_rule_files_in_order_and_each_once() {
    let root = tempdir().unwrap();
    let folder = root.path();
    for (name, domain) in [("b.yml", "b"), ("a/z.JSON", "a"), ("c.txt", "c"), (".d.yaml", "d"), (".e/e.yaml", "e")] {
        write(folder, name, domain);
    }
    fs::write(folder.join("f.yaml"), "domain: f\ndescriptors: [{key: twice-would-clash}]").unwrap();
    for (target, link) in [("f.yaml", "g.yaml"), ("..", "a/up"), ("a", "alias"), ("self", "self"), ("gone", ".#f.yaml")]
    {
        symlink(target, folder.join(link)).unwrap();
    }
    assert_eq!(domains(watch(&[folder, &folder.join("f.yaml")], false).load()), "a b f");
    assert_eq!(domains(watch(&[&folder.join("c.txt"), &folder.join(".e")], false).load()), "c e");
    assert_eq!(domains(watch(&[folder], true).load()), "a b c f");
}

#[test]
fn a_missing_path_an_empty_folder_and_a_broken_link_are_errors_unless_lenient() {
    let (empty, linked) = (tempdir().unwrap(), tempdir().unwrap());
    symlink("gone", linked.path().join("a.yaml")).unwrap();
    let paths = [empty.path(), &empty.path().join("absent"), linked.path()];
    let errors = watch(&paths, false).load().unwrap_err().errors;
    let expected = [Unreadable::NoRuleFile, Unreadable::Missing, Unreadable::Missing].map(|cause| cause.to_string());
    assert_eq!(errors.into_iter().map(|error| error.message).collect::<Vec<_>>(), expected);

    let mut lenient = watch(&paths, true);
    assert_eq!(domains(lenient.load()), "");
    write(empty.path(), "absent/config", "late");
    assert_eq!(domains(next_load(&mut lenient)), "late");
}

#[test]
fn a_lenient_folder_may_be_emptied_but_may_not_vanish() {
    let root = tempdir().unwrap();
    let (folder, elsewhere) = (root.path().join("config"), root.path().join("elsewhere"));
    let mut watcher = watch(&[&folder, &root.path().join("config.yaml")], true);
    assert_eq!(domains(watcher.load()), "");
    write(&folder, "a", "one");
    assert_eq!(domains(next_load(&mut watcher)), "one");

    fs::rename(&folder, elsewhere).unwrap();
    assert_eq!(next_load(&mut watcher).unwrap_err().errors[0].message, Unreadable::Missing.to_string());
    fs::create_dir(&folder).unwrap();
    assert_eq!(domains(next_load(&mut watcher)), "");
}

#[test]
fn writes_renames_and_deletions_are_noticed_and_a_bad_set_is_reported_once() {
    let root = tempdir().unwrap();
    let folder = root.path();
    write(folder, "a.yaml", "one");
    let mut watcher = watch(&[folder], false);
    assert_eq!(domains(watcher.load()), "one");

    write(folder, "a.yaml", "one");
    assert!(watcher.poll().is_none() && watcher.poll().is_none(), "the same contents are no change");
    write(folder, "a.yaml", "[");
    assert!(next_load(&mut watcher).is_err());
    write(folder, ".new", "two");
    fs::rename(folder.join(".new"), folder.join("a.yaml")).unwrap();
    assert_eq!(domains(next_load(&mut watcher)), "two");
    write(folder, "b.yaml", "new");
    assert_eq!(domains(next_load(&mut watcher)), "two new");
    fs::remove_file(folder.join("a.yaml")).unwrap();
    assert_eq!(domains(next_load(&mut watcher)), "new");
}

#[test]
fn an_edit_that_keeps_size_and_modification_time_is_noticed() {
    let root = tempdir().unwrap();
    let path = root.path().join("a.yaml");
    write(root.path(), "a.yaml", "one");
    let modified = path.metadata().unwrap().modified().unwrap();
    let mut watcher = watch(&[&path], false);
    watcher.load().unwrap();
    assert!(watcher.poll().is_none());

    write(root.path(), "a.yaml", "two");
    fs::File::open(&path).unwrap().set_modified(modified).unwrap();
    assert_eq!(domains(next_load(&mut watcher)), "two");
}

#[test]
fn a_file_that_is_still_changing_is_not_loaded() {
    let root = tempdir().unwrap();
    write(root.path(), "a.yaml", "old");
    let mut watcher = watch(&[root.path()], false);
    watcher.load().unwrap();
    for part in ["h", "ha", "hal"] {
        write(root.path(), "a.yaml", part);
        assert!(watcher.poll().is_none());
    }
    write(root.path(), "a.yaml", "whole");
    assert_eq!(domains(next_load(&mut watcher)), "whole");
}

#[test]
fn a_config_map_swap_is_noticed_after_a_long_idle_time() {
    let root = tempdir().unwrap();
    let folder = root.path();
    write(folder, "..first/rules.yaml", "one");
    write(folder, "..second/rules.yaml", "two");
    symlink("..first", folder.join("..data")).unwrap();
    symlink("..data/rules.yaml", folder.join("rules.yaml")).unwrap();
    let mut watcher = watch(&[folder], false);
    assert_eq!(domains(watcher.load()), "one");
    assert!((0..2 * POLLS_TO_SETTLE).all(|_| watcher.poll().is_none()));

    symlink("..second", folder.join("..data_tmp")).unwrap();
    fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
    assert_eq!(domains(next_load(&mut watcher)), "two");
}

#[test]
fn a_pipe_keeps_its_rules_while_other_paths_reload() {
    let root = tempdir().unwrap();
    write(root.path(), "a.yaml", "one");
    let (pipe, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"domain: piped").unwrap();
    drop(writer);
    let mut watcher = watch(&[format!("/dev/fd/{}", pipe.as_raw_fd()).as_ref(), root.path()], false);
    assert_eq!(domains(watcher.load()), "piped one");

    write(root.path(), "a.yaml", "two");
    assert_eq!(domains(next_load(&mut watcher)), "piped two");
    assert_eq!(domains(watcher.load()), "piped two");
}
