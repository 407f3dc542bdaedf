use jiff::Timestamp;

use crate::{kubernetes, program};

/// None of them repeats a secret value.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// With [`program::Error::Missing`] when there is no `helm`.
    #[error(transparent)]
    Program(#[from] program::Error),
    #[error(transparent)]
    Kubernetes(#[from] kubernetes::Error),
    #[error("{program} says that it is `{version}`; install Helm 3.13 or a later 3, or Helm 4")]
    Unsupported { program: String, version: String },
    #[error("Helm cannot be given that {what}; {rule}")]
    Invalid { what: &'static str, rule: &'static str },
    #[error("a helm that this agent started is still at work on the release {release}")]
    Running { release: String },
    #[error(
        "another helm may still be at work on the release {release}. If none is, it is recovered at {until}, \
         or `helm rollback {release} -n {namespace}` does so now"
    )]
    Busy { release: String, namespace: String, until: Timestamp },
    #[error("the newest revision of the Helm release {release} cannot be read; delete its Secret, {secret}")]
    Damaged { release: String, secret: String },
    #[error("Helm could not {action} {release}: {reason}")]
    Failed { action: &'static str, release: String, reason: String },
}

impl Error {
    /// Whether the same call may succeed later with nobody's help. Helm's own failures do not say.
    pub fn is_passing(&self) -> bool {
        match self {
            Self::Kubernetes(error) => error.is_passing(),
            Self::Program(error) => matches!(error, program::Error::TimedOut { .. }),
            Self::Running { .. } | Self::Busy { .. } => true,
            Self::Unsupported { .. } | Self::Invalid { .. } | Self::Damaged { .. } | Self::Failed { .. } => {
                false
            }
        }
    }
}
