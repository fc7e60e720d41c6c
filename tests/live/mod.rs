//! `berth serve`, against a fake apiserver, or a real etcd, kube-apiserver and kube-scheduler, on loopback.

mod accounting;
mod auditing;
mod combining;
mod differential;
mod isolating;
mod lasting;
mod operating;
mod placing;
mod recording;
mod replaying;
mod replicas;
mod scheduling;
mod surviving;
