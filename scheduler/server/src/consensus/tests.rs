use super::*;

#[test]
fn a_follower_left_as_the_only_voter_leads_once_its_log_is_on_disk() {
    let (id, mut state) = (NodeId(1), State::default());
    state.stamp.revision = 1;
    let logger = slog::Logger::root(slog::Discard, slog::o!());
    let options = Options { seed: 0, compact_after_bytes: usize::MAX, logger };
    let mut consensus = Consensus::new(id, Stored::founded(id, state), options).unwrap();
    let entries = vec![Entry { term: 2, index: 2, ..Entry::default() }].into();
    let (msg_type, from, to, term) = (MessageType::MsgAppend, 2, 1, 2);
    let append = Message { msg_type, from, to, term, entries, ..Message::default() };
    consensus.step(Message { log_term: 1, index: 1, ..append });
    for _ in 0..2 * ELECTION_TICKS.end {
        consensus.advance(Timestamp(0), &mut Vec::new()).unwrap();
        consensus.tick();
    }
    assert_ne!(consensus.leader(), Some(id));

    consensus.synced(consensus.last_write);
    consensus.advance(Timestamp(0), &mut Vec::new()).unwrap();
    assert_eq!(consensus.leader(), Some(id));
}
