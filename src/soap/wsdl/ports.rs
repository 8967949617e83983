//! Which of a WSDL's ports are the service behind the queue. The others keep their addresses.

use url::Url;

pub struct Port {
    pub name: String,
    pub url: Url,
}

impl Port {
    /// Axis2 gives each port of one service a path of its own, as `Orders.OrdersHttpSoap11Endpoint/`.
    fn service_path(&self) -> String {
        let path = path_of(&self.url);
        path.strip_suffix(&format!(".{}", self.name.to_lowercase())).unwrap_or(&path).to_owned()
    }
}

/// IIS ignores letter case, and most servers a last slash.
pub fn path_of(url: &Url) -> String {
    url.path().trim_end_matches('/').to_lowercase()
}

/// Gives the places in `ports` of those that are the service's own. A service often knows itself by
/// another URL than `deliver`, so each test counts only if some port passes it.
pub fn own(ports: &[Port], deliver: Option<&Url>) -> Vec<usize> {
    let mut own = Vec::from_iter(0..ports.len());
    let Some(deliver) = deliver else { return own };
    let narrow = |own: &mut Vec<usize>, test: &dyn Fn(&Port) -> bool| {
        if own.iter().any(|place| test(&ports[*place])) {
            own.retain(|place| test(&ports[*place]));
        }
    };
    let path = path_of(deliver);
    narrow(&mut own, &|port| path_of(&port.url) == path || port.service_path() == path);
    narrow(&mut own, &|port| port.service_path().rsplit('/').next() == path.rsplit('/').next());
    let first = own.first().map(|place| ports[*place].service_path());
    narrow(&mut own, &|port| Some(port.service_path()) == first);
    narrow(&mut own, &|port| port.url.query() == deliver.query());
    narrow(&mut own, &|port| port.url.host() == deliver.host());
    own
}
