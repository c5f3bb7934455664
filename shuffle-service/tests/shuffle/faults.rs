use std::sync::atomic::Ordering::Relaxed;

use batchctl_bus::{NodeId, StageId, Subject};
use batchctl_shuffle_service::protocol::{Accepted, Control, ControlReply, Ordered};
use batchctl_shuffle_service::{ServerOptions, ShuffleError, ShuffleServer};

use crate::rig::{PLENTY, Rig, noise, numbers};

#[track_caller]
fn assert_lost(read: Result<Vec<i64>, ShuffleError>, blamed: Accepted) {
    match read {
        Err(ShuffleError::LostInput { attempts, .. }) => assert_eq!(attempts, [blamed.attempt]),
        other => panic!("{:?}", other.map(|rows| rows.len())),
    }
}

#[actix::test]
async fn lost_and_repeated_messages_leave_each_row_once() {
    let rig = Rig::new(1, PLENTY, 0).await;
    rig.wire.lose_every.store(17, Relaxed);
    rig.wire.repeat_every.store(5, Relaxed);
    let accepted = rig.write(0, &[numbers(noise(0..50_000))]).await.unwrap();
    let (location, _) = rig.seal(&[accepted]).await;
    let lost_pushing = rig.wire.lost.load(Relaxed);
    assert_eq!(rig.read_numbers(&location).await.unwrap(), noise(0..50_000));
    assert!(
        lost_pushing > 1
            && rig.wire.lost.load(Relaxed) > lost_pushing + 1
            && rig.wire.repeated.load(Relaxed) > 1
    );
}

#[actix::test]
async fn only_the_accepted_attempt_of_a_map_is_read() {
    let rig = Rig::new(1, PLENTY, 0).await;
    let rival = rig.write(0, &[numbers([1, 2])]).await.unwrap();
    let (location, _) = rig.seal(&[rig.write(0, &[numbers([3])]).await.unwrap()]).await;
    assert_eq!(rig.read_numbers(&location).await.unwrap(), [3]);
    assert_lost(rig.read_numbers(&rig.location(&[rival])).await, rival);
}

#[actix::test]
async fn an_unfinished_attempt_cannot_be_sealed_and_a_dropped_one_cannot_finish() {
    let rig = Rig::new(1, PLENTY, 0).await;
    let (accepted, writer) = rig.writer(0, numbers([]).schema());
    let sealed =
        rig.control(0, Control::Seal { shuffle: rig.shuffle, accepted: vec![accepted] }).await;
    assert_eq!(sealed, ControlReply::Missing(vec![accepted.attempt]));
    rig.control(
        0,
        Control::DropAttempts { shuffle: rig.shuffle, attempts: vec![accepted.attempt] },
    )
    .await;
    assert!(matches!(writer.finish().await, Err(ShuffleError::HomeLost { .. })));
}

#[actix::test]
async fn a_replaced_leader_cannot_drop_blocks() {
    let rig = Rig::new(1, PLENTY, 0).await;
    let accepted = rig.write(0, &[numbers([1])]).await.unwrap();
    let stale = Ordered { epoch: 0, order: Control::DropJob(rig.shuffle.job) };
    rig.bus.publish(&Subject::shuffle_control(&rig.nodes[0].id), &stale).await.unwrap();
    let (location, _) = rig.seal(&[accepted]).await;
    assert_eq!(rig.read_numbers(&location).await.unwrap(), [1]);
}

#[actix::test]
async fn a_shuffle_that_is_not_open_takes_no_push() {
    let mut rig = Rig::new(1, PLENTY, 0).await;
    rig.shuffle.stage = StageId(9);
    let error = rig.write(0, &[numbers([1])]).await.unwrap_err();
    assert!(error.to_string().contains("not open"), "{error}");
}

#[actix::test]
async fn a_damaged_segment_is_a_lost_input_never_a_short_result() {
    let damages: [fn(&mut Vec<u8>); 4] = [
        |bytes| bytes[1000] ^= 1,
        |bytes| bytes[5] ^= 1,
        |bytes| bytes.truncate(bytes.len() - 1),
        Vec::clear,
    ];
    for damage in damages {
        let rig = Rig::new(1, 0, PLENTY).await;
        let accepted = rig.write(0, &[numbers(noise(0..30_000))]).await.unwrap();
        let (location, _) = rig.seal(&[accepted]).await;
        let segment = &rig.nodes[0].segments()[0];
        let mut bytes = std::fs::read(segment).unwrap();
        damage(&mut bytes);
        std::fs::write(segment, bytes).unwrap();
        assert_lost(rig.read_numbers(&location).await, accepted);
    }
}

#[actix::test]
async fn a_home_that_is_gone_is_a_lost_input() {
    let rig = Rig::new(1, PLENTY, 0).await;
    let accepted = [
        rig.write(0, &[numbers([1])]).await.unwrap(),
        rig.write(1, &[numbers([2])]).await.unwrap(),
    ];
    let (mut location, _) = rig.seal(&accepted).await;
    location.homes[1].0.node = NodeId::new_incarnation("b".parse().unwrap());
    assert_lost(rig.read_numbers(&location).await, accepted[1]);
}

#[actix::test]
async fn a_full_home_says_so_and_takes_the_next_attempt() {
    let rig = Rig::new(1, 100_000, 200_000).await;
    let error = rig.write(0, &[numbers(noise(0..200_000))]).await.unwrap_err();
    assert!(matches!(error, ShuffleError::HomeFull { .. }), "{error}");
    let (location, _) =
        rig.seal(&[rig.write(0, &[numbers(noise(0..20_000))]).await.unwrap()]).await;
    assert_eq!(rig.read_numbers(&location).await.unwrap(), noise(0..20_000));
}

#[actix::test]
async fn a_new_incarnation_clears_old_segments_and_nothing_else() {
    let (rig, dir) = (Rig::new(1, PLENTY, 0).await, tempfile::tempdir().unwrap());
    let (segment, notes) = (dir.path().join("7.segment"), dir.path().join("notes.txt"));
    std::fs::write(&segment, "old").unwrap();
    std::fs::write(&notes, "mine").unwrap();
    let node = NodeId::new_incarnation("c".parse().unwrap());
    let options = ServerOptions { dir: dir.path().into(), memory_bytes: 0, disk_bytes: 0 };
    let _first = ShuffleServer::start(&node, &rig.bus, &rig.bus, &options).await.unwrap();
    assert!(!segment.exists() && notes.exists());
    let second = ShuffleServer::start(&node, &rig.bus, &rig.bus, &options).await;
    assert!(second.is_err_and(|error| error.to_string().contains("another shuffle node")));
}
