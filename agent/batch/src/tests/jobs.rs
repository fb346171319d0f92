//! A job's steps, one after another, on real files.

use std::collections::BTreeMap;
use std::fs;

use berth_artifacts::{Cache, Rules};
use berth_model::batch::{Fault, Format, Order, Outcome, Part, Place, Shape, Shaping, Survey};
use berth_model::limits::MAX_RECORD_BYTES;
use proptest::prelude::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{assert_has, echo, predictor, seeded};
use crate::files::Files;
use crate::{Result, Trouble, publish, shard, survey};

struct Job {
    dir: TempDir,
    files: Files,
}

impl Job {
    fn of(format: Format, batch_size: u32, inputs: &[impl AsRef<[u8]>]) -> Self {
        Self::shaped(Shaping::default(), format, batch_size, inputs)
    }

    fn shaped(
        shaping: Shaping,
        format: Format,
        batch_size: u32,
        inputs: &[impl AsRef<[u8]>],
    ) -> Self {
        let dir = tempfile::tempdir().unwrap();
        for (index, input) in inputs.iter().enumerate() {
            fs::write(dir.path().join(format!("in{index}")), input).unwrap();
        }
        let at = |name| format!("{}/{name}", dir.path().display());
        let order = Order {
            inputs: ["in0", "in*"].map(|name| Place::of_files(&at(name)).unwrap()).into(),
            format,
            shaping,
            output: Place::at(&at("out")).unwrap(),
            parameters: None,
            batch_size,
            replicas: 1,
        };
        let rules = Rules { roots: vec![dir.path().into()], ..Rules::default() };
        let cache = Cache::open(&dir.path().join("cache"), rules).unwrap();
        let storage = cache.storage(vec![dir.path().into()]);
        Self { files: Files::new(storage, order.into(), Default::default()), dir }
    }

    async fn predict(&self, survey: &Survey, shard: u32) -> Result<Part> {
        match shard::run(&self.files, survey, shard, &predictor(echo)).await? {
            Outcome::Predicted(part, _) => Ok(part),
            other => panic!("{other:?}"),
        }
    }

    /// Runs each step twice, as after faults. Gives the lines of the errors and of the results.
    async fn run(&self) -> Result<[Vec<Value>; 2]> {
        survey::run(&self.files).await?;
        let (survey, mut parts) = (survey::run(&self.files).await?, BTreeMap::new());
        for shard in 0..survey.shards {
            parts.insert(shard, self.predict(&survey, shard).await?);
            self.predict(&survey, shard).await?;
        }
        let publish = || publish::run(&self.files, survey.shards, &parts);
        let (first, second) = tokio::join!(publish(), publish());
        first.or(second).or(publish().await)?;
        assert!(survey.shards == 0 || self.predict(&survey, 0).await.is_err());

        let mut paths: Vec<_> = fs::read_dir(self.dir.path().join("out"))
            .unwrap()
            .map(|it| it.unwrap().path())
            .collect();
        paths.sort();
        let mut files = paths.iter().map(|path| -> Vec<Value> {
            fs::read_to_string(path).unwrap().lines().map(|line| line.parse().unwrap()).collect()
        });
        Ok([files.next().unwrap_or_default(), files.flatten().collect()])
    }
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn each_record_of_each_file_is_written_once(
        files in prop::collection::vec(prop::collection::vec(0..6u8, 0..12), 1..4),
        (batch_size, is_csv, end) in (1..4u32, any::<bool>(), "\n|\r\n"),
    ) {
        let (mut good, mut bad, mut inputs) = (Vec::new(), Vec::new(), Vec::new());
        for kinds in files {
            let mut lines = vec![if is_csv { "\u{feff}\"n\",s" } else { "\u{feff}" }.to_owned()];
            for kind in kinds {
                let number = good.len() + bad.len();
                lines.push(match (kind, is_csv) {
                    (0, _) => String::new(),
                    (1, _) => format!("{number} bad"),
                    (_, true) => format!("{number},\"a\nb\""),
                    (_, false) => json!([number, "a\nb"]).to_string(),
                });
                bad.extend((kind == 1).then(|| json!(format!("{number} bad"))));
                good.extend((kind > 1).then(|| json!([number, "a\nb"])));
            }
            inputs.push(lines.join(&end));
        }
        let job = Job::of(if is_csv { Format::Csv } else { Format::Jsonl }, batch_size, &inputs);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let [errors, results] = runtime.block_on(job.run()).unwrap();
        let each = |lines: &[Value], key| lines.iter().map(|it| it[key].clone()).collect::<Vec<_>>();
        prop_assert_eq!(each(&errors, "instance"), bad);
        prop_assert_eq!([each(&results, "instance"), each(&results, "prediction")], [&good[..]; 2]);
    }
}

#[tokio::test]
async fn a_line_over_the_limit_fails_alone() {
    let job = Job::of(Format::Jsonl, 64, &[format!("1\n\"{}\"\n2", "x".repeat(MAX_RECORD_BYTES))]);
    let [errors, results] = job.run().await.unwrap();
    assert_eq!((errors.len(), results.len()), (1, 2));
    assert_eq!(errors[0]["error"]["message"], "it is over 10 MiB");
    assert!(errors[0].to_string().len() < 1000);
}

#[tokio::test]
async fn files_that_would_be_misread_are_refused_with_their_cause() {
    for (inputs, cause) in [
        (&[&b"\xff\xfea\0"[..]][..], "UTF-16"),
        (&[b"a\0,\0"], "UTF-16"),
        (&[b"\x1f\x8b\x08\0"], "gzip"),
        (&[b"a;b\n1;2"], "in0:1: its cells are parted by ';'"),
        (&[b"\"a\";\"b\"\n1;2"], "put commas between cells"),
        (&[b"Sales,,\na,b,c\n1,2,3"], "remove any title"),
        (&[b"1.5,2\n3,4"], "add a header row"),
        (&[b"a,b\n1,2\n3,\"x\n4,5\n"], "in0:3: a quote opens here"),
        (&[b"a,b\n1,2", b"b,a\n2,1"], "in1:1: its header row differs"),
    ] {
        let Trouble(fault, why) = Job::of(Format::Csv, 64, inputs).run().await.unwrap_err();
        assert_eq!(fault, Fault::Input);
        assert_has(&why, cause);
    }
}

#[tokio::test]
async fn input_that_changes_after_the_survey_fails_the_job() {
    let job = Job::of(Format::Jsonl, 1, &["1\n2\n"]);
    let survey = survey::run(&job.files).await.unwrap();
    job.predict(&survey, 0).await.unwrap();
    fs::write(job.dir.path().join("in0"), "0\n1\n2\n").unwrap();
    let Trouble(fault, why) = job.predict(&survey, 1).await.unwrap_err();
    assert_eq!(fault, Fault::Input);
    assert_has(&why, "in0 was changed while the job ran");
}

#[tokio::test]
async fn one_document_over_many_lines_is_refused() {
    let job = Job::of(Format::Jsonl, 64, &[format!("{:#}", json!([[1, 2], [3, 4]]))]);
    assert_has(&job.run().await.unwrap_err().1, "in0:1: it is JSON spread over many lines");
}

#[tokio::test]
async fn columns_may_share_a_name_only_where_it_is_not_used() {
    let run = async |shaping| Job::shaped(shaping, Format::Csv, 64, &["a, a\n1,2"]).run().await;
    assert_eq!(run(Shaping::default()).await.unwrap()[1][0]["instance"], json!([1, 2]));
    for shaping in [
        Shaping { shape: Some(Shape::Object), ..Shaping::default() },
        Shaping { key: Some("a".into()), ..Shaping::default() },
    ] {
        assert_has(&run(shaping).await.unwrap_err().1, "two columns are named \"a\"");
    }
}

#[tokio::test]
async fn a_job_that_starts_over_does_not_take_an_earlier_output_for_its_own() {
    let job = Job::of(Format::Jsonl, 1, &["1\n2\n"]);
    let survey = survey::run(&job.files).await.unwrap();
    let first = job.predict(&survey, 0).await.unwrap();
    publish::run(&job.files, survey.shards, &[(0, first)].into()).await.unwrap();
    assert_has(&job.run().await.unwrap_err().1, "already holds a job's output");
}
