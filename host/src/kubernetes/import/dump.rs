//! Reads what `kubectl get -o json` or `-o yaml` wrote, one object at a time.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::marker::PhantomData;
use std::path::Path;

use serde::de::{DeserializeOwned, DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::kubernetes::translation::Reference;
use crate::kubernetes::translation::facts::{Commons, Facts, NodeFacts, PodFacts};
use crate::kubernetes::translation::objects::{self, Object};
use crate::problem::Problem;
use crate::text::decoded;

/// The little that is kept of a dump.
#[derive(Default)]
pub struct Dump {
    pub nodes: Vec<NodeFacts>,
    pub pods: Vec<PodFacts>,
    /// By the plural of their kind.
    pub references: BTreeMap<&'static str, Vec<Reference>>,
    /// By kind: how many objects were of no use.
    pub ignored: BTreeMap<String, u64>,
    commons: Commons,
}

impl Dump {
    pub fn read(&mut self, path: &Path) -> Result<(), Problem> {
        let file = File::open(path)
            .map_err(|error| Problem::new(format!("cannot read it: {error}")).in_file(path))?;
        let mut text = BufReader::with_capacity(1 << 16, decoded(path, file));
        let refusal = |why: &dyn std::fmt::Display| {
            Problem::new(format!("cannot read it as Kubernetes objects: {why}"))
                .in_file(path)
                .help("make it with `kubectl get nodes,pods,namespaces -A -o json`; the name of a YAML file must end in .yaml")
        };
        let name = path.to_string_lossy().to_lowercase();
        if [".yaml", ".yml"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending)) {
            // Its limits on size are for a config file. Those on aliases and nesting stay.
            let budget = serde_saphyr::budget! {
                max_reader_input_bytes: None,
                max_events: usize::MAX,
                max_nodes: usize::MAX,
                max_documents: usize::MAX,
                max_total_scalar_bytes: usize::MAX,
            };
            let options = serde_saphyr::options! { budget: budget, strict_booleans: true, with_snippet: false };
            let documents =
                serde_saphyr::read_with_options::<_, Document<Value>>(&mut text, options);
            self.add_all(documents.map(|document| document.map(|document| document.0)))
        } else {
            let documents =
                serde_json::Deserializer::from_reader(text).into_iter::<Document<Box<RawValue>>>();
            self.add_all(documents.map(|document| document.map(|document| document.0)))
        }
        .map_err(|why| refusal(&why))
    }

    fn add_all(
        &mut self,
        documents: impl Iterator<Item = Result<Self, impl ToString>>,
    ) -> Result<(), String> {
        let mut documents = documents.peekable();
        documents.peek().ok_or("it is empty, as after a kubectl command that failed")?;
        documents.try_for_each(|document| {
            document.map(|document| self.add(document)).map_err(|error| error.to_string())
        })
    }

    fn add(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.pods.extend(other.pods);
        other
            .references
            .into_iter()
            .for_each(|(kind, objects)| self.references.entry(kind).or_default().extend(objects));
        other
            .ignored
            .into_iter()
            .for_each(|(kind, count)| *self.ignored.entry(kind).or_default() += count);
    }

    /// `usual_kind` is for an item of a list such as a PodList, which need not say its own.
    fn take(&mut self, json: &str, usual_kind: Option<&str>) -> Result<(), String> {
        #[derive(Deserialize)]
        struct Head {
            kind: Option<String>,
        }
        fn parse<K: Object>(json: &str) -> Result<K, String> {
            // The place in its message is one within the object, and not within the file.
            let object: K = serde_json::from_str(json).map_err(|error| {
                format!(
                    "the {} {:?} is not valid ({})",
                    K::KIND,
                    objects::Identity::of(json).name,
                    error.to_string().split(" at line").next().unwrap_or_default()
                )
            })?;
            if object.metadata().name.is_empty() {
                Err(format!("a {} has no name", K::KIND))
            } else {
                Ok(object)
            }
        }
        fn reference<K: Object + Into<Reference>>(
            dump: &mut Dump,
            json: &str,
        ) -> Result<(), String> {
            parse::<K>(json)
                .map(|object| dump.references.entry(K::KEY).or_default().push(object.into()))
        }

        let head: Head = serde_json::from_str(json).map_err(|_| "an item is no object")?;
        match head.kind.as_deref().or(usual_kind).ok_or("an object has no `kind`")? {
            "Node" => self.nodes.push(parse::<objects::Node>(json)?.into()),
            "Pod" => {
                let mut pod = parse::<objects::Pod>(json)?;
                if pod.metadata.namespace.is_empty() {
                    pod.metadata.namespace = "default".into();
                }
                self.pods.push(PodFacts::from(pod).shared(&mut self.commons));
            }
            "Namespace" => reference::<objects::Namespace>(self, json)?,
            "Service" => reference::<objects::Service>(self, json)?,
            "PersistentVolume" => reference::<objects::PersistentVolume>(self, json)?,
            "PersistentVolumeClaim" => reference::<objects::PersistentVolumeClaim>(self, json)?,
            "ResourceSlice" => reference::<objects::ResourceSlice>(self, json)?,
            "ResourceClaim" => reference::<objects::ResourceClaim>(self, json)?,
            "ResourceClaimTemplate" => reference::<objects::ResourceClaimTemplate>(self, json)?,
            "CSINode" => reference::<objects::CSINode>(self, json)?,
            "PodGroup" => reference::<objects::PodGroup>(self, json)?,
            other => *self.ignored.entry(other.chars().take(64).collect()).or_default() += 1,
        }
        Ok(())
    }
}

/// One object, or a list of them. Each item is read as a `T` that shows as JSON, and then let go.
struct Document<T>(Dump, PhantomData<T>);

impl<'de, T: DeserializeOwned + ToString> Deserialize<'de> for Document<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Dump::default(), PhantomData))
    }
}

impl<'de, T: DeserializeOwned + ToString> Visitor<'de> for Document<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object, or a List")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        let (mut fields, mut is_list) = (serde_json::Map::new(), false);
        while let Some(key) = map.next_key::<String>()? {
            if key == "items" {
                let kind = fields
                    .get("kind")
                    .and_then(Value::as_str)
                    .and_then(|kind| kind.strip_suffix("List"));
                map.next_value_seed(Items(&mut self, kind.filter(|kind| !kind.is_empty())))?;
                is_list = true;
            } else {
                fields.insert(key, map.next_value()?);
            }
        }
        // kubectl writes it last, and YAML that is cut at the end of a line is still YAML.
        if is_list && !fields.contains_key("kind") {
            return Err(A::Error::custom("the list has no `kind`, so it seems to be cut short"));
        }
        if !is_list {
            self.0.take(&Value::from(fields).to_string(), None).map_err(A::Error::custom)?;
        }
        Ok(self)
    }
}

struct Items<'a, T>(&'a mut Document<T>, Option<&'a str>);

impl<'de, T: DeserializeOwned + ToString> DeserializeSeed<'de> for Items<'_, T> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de, T: DeserializeOwned + ToString> Visitor<'de> for Items<'_, T> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("a list of objects")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<T>()? {
            self.0.0.take(&item.to_string(), self.1).map_err(A::Error::custom)?;
        }
        Ok(())
    }
}
