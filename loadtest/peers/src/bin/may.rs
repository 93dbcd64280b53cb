use may_minihttp::{HttpServer, HttpService, Request, Response};

#[derive(Clone)]
struct Hello;

impl HttpService for Hello {
    fn call(&mut self, _: Request, response: &mut Response) -> std::io::Result<()> {
        response.header("Content-Type: text/plain; charset=utf-8").body(peers::HELLO);
        Ok(())
    }
}

fn main() -> std::io::Result<()> {
    may::config().set_workers(1).set_pool_capacity(1000);
    HttpServer(Hello).start(peers::address())?.wait();
    Ok(())
}
